//! Settings, as people write them.

/// An environment variable; an empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `url`, with `scheme` if it has none.
pub(crate) fn with_scheme(url: &str, scheme: &str) -> String {
    if url.contains("://") { url.into() } else { format!("{scheme}://{url}") }
}

/// This machine's name, for people who want to know which node did something.
pub(crate) fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").map_or("channels".into(), |name| name.trim().into())
}
