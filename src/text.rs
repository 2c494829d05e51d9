//! Helpers for text that people read: making untrusted text safe for a terminal, and formatting lists, counts and
//! times.

use std::borrow::Cow;

/// Escapes what a terminal would act on: control characters, line breaks included, and bidirectional overrides.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// Takes the user and password out of whatever looks like a URL, for text in which nobody expected one.
pub(crate) fn without_logins(text: &str) -> String {
    let clean = |word: &str| {
        let start = word.rfind(":/").map_or(0, |at| word.len() - word[at + 1..].trim_start_matches('/').len());
        let (login, rest) = word[start..].rsplit_once('@')?;
        // Without a scheme or a path, it may be the name of a user.
        let is_url = (start > 0 || rest.contains('/')) && !rest.starts_with("sha256:");
        let has_password = is_url && login.split('/').next()?.contains(':');
        has_password.then(|| format!("{}{rest}", &word[..start]))
    };
    text.split(' ').map(|word| clean(word).unwrap_or_else(|| word.into())).collect::<Vec<_>>().join(" ")
}

/// Cuts `text` to at most `limit` bytes, marking the cut.
pub(crate) fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}...", &text[..text.floor_char_boundary(limit.saturating_sub(3))]))
}

/// Joins the first `limit` items and counts the rest: `a, b and 3 more`.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>, limit: usize) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// Such as `1 pod` and `2 pods`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats seconds since 1970 as RFC 3339.
pub(crate) fn timestamp(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// Whether a terminal would act on `c` instead of showing it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Defines a public enum whose variants each have one spelling, used both in JSON and by `Display`.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}
pub(crate) use words;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(printable("a\u{1b}[2J\r\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}é");
    }

    #[test]
    fn shortens_at_a_character_boundary() {
        assert_eq!(shortened("aéééé", 7), "aé...");
        assert_eq!(shortened("short", 7), "short");
    }
}
