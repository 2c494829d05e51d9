//! Settings, as people write them.

/// An environment variable; an empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `url`, with `scheme` if it has none.
pub(crate) fn with_scheme(url: &str, scheme: &str) -> String {
    if url.contains("://") { url.into() } else { format!("{scheme}://{url}") }
}
