//! Kubernetes' rules for the names that a channel holds.

/// The label in which kOps puts the addon's name, on each of its objects.
pub(crate) const ADDON_LABEL: &str = "addon.kops.k8s.io/name";

/// Whether `name` is valid as a non-empty label value, or as the part of a label's or annotation's key after the slash.
pub(super) fn is_key_name(name: &str) -> bool {
    is_name(name, 63, |c| c.is_ascii_alphanumeric(), &['-', '_', '.'])
}

pub(super) fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_key_name(name),
        None => is_key_name(key),
    }
}

pub(super) fn is_dns_label(name: &str) -> bool {
    is_name(name, 63, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), &['-'])
}

/// Why `name` cannot name an addon, if it cannot.
pub(crate) fn addon_name_problem(name: &str) -> Option<&'static str> {
    if name.contains("{{") {
        return Some("the addon's name holds an unrendered {{ template }}");
    }
    (!is_key_name(name)).then_some(
        "the addon's name cannot be an annotation key, which its record needs: use at most 63 letters, digits, \
         '-', '_' and '.', with a letter or digit at each end",
    )
}

fn is_name(name: &str, limit: usize, is_letter: fn(char) -> bool, inside: &[char]) -> bool {
    name.len() <= limit
        && name.starts_with(is_letter)
        && name.ends_with(is_letter)
        && name.chars().all(|c| is_letter(c) || inside.contains(&c))
}
