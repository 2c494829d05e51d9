//! The warnings that come with the API server's replies, such as a deprecation or a Pod Security violation.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use http::HeaderMap;
use regex_lite::Regex;

use crate::identity::ObjectRef;
use crate::text::{listed, printable, shortened};

/// The server keeps its own warnings shorter than this, but a proxy need not.
const MAX_LENGTH: usize = 4096;
/// One deprecation can apply to thousands of objects.
const OBJECTS_NAMED: usize = 20;
static WARNING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\d{3}) \S+ "((?:[^"\\]|\\.)*)""#).expect("the pattern is valid"));

#[derive(Default)]
pub(super) struct Warnings(HashMap<ObjectRef, ObjectWarnings>);

#[derive(Default)]
struct ObjectWarnings {
    texts: BTreeSet<String>,
    is_written: bool,
}

impl Warnings {
    /// Takes in a reply about `object`. The reply to a write replaces what dry runs said: a repair may have removed
    /// the very field that they warned of.
    pub fn note(&mut self, object: &ObjectRef, texts: BTreeSet<String>, is_write: bool) {
        match self.0.get_mut(object) {
            Some(known) if known.is_written == is_write => known.texts.extend(texts),
            Some(known) if is_write => *known = ObjectWarnings { texts, is_written: true },
            None if !texts.is_empty() => {
                _ = self.0.insert(object.clone(), ObjectWarnings { texts, is_written: is_write })
            }
            _ => {}
        }
    }

    /// Each warning once, after the objects that it is about.
    pub fn lines(&self) -> Vec<String> {
        let mut by_text: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (object, known) in &self.0 {
            for text in &known.texts {
                by_text.entry(text).or_default().insert(object);
            }
        }
        let lines = by_text.into_iter().map(|(text, objects)| format!("{}: {text}", listed(objects, OBJECTS_NAMED)));
        lines.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The texts of headers such as `Warning: 299 - "text"`. Other codes are those of caches.
pub(super) fn texts(headers: &HeaderMap, concerns_secret: bool) -> BTreeSet<String> {
    let mut texts = BTreeSet::new();
    for header in headers.get_all(http::header::WARNING) {
        let header = String::from_utf8_lossy(header.as_bytes());
        for found in WARNING.captures_iter(&header).filter(|found| &found[1] == "299") {
            texts.insert(if concerns_secret {
                "the server warns of it, in words that are withheld, as they may quote the Secret".into()
            } else {
                printable(&shortened(&unescaped(&found[2]), MAX_LENGTH)).into_owned()
            });
        }
    }
    texts
}

fn unescaped(quoted: &str) -> String {
    let mut chars = quoted.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[&str], concerns_secret: bool) -> Vec<String> {
        let header = |text: &&str| (http::header::WARNING, http::HeaderValue::from_bytes(text.as_bytes()).unwrap());
        texts(&headers.iter().map(header).collect(), concerns_secret).into_iter().collect()
    }

    #[test]
    fn headers_are_unquoted_also_when_a_proxy_has_joined_them() {
        let headers = [r#"299 - "a \"b\", c\\", 110 cache "stale", 299 - "é""#, "nonsense"];
        assert_eq!(read(&headers, false), [r#"a "b", c\"#, "é"]);
        assert!(matches!(&read(&headers, true)[..], [only] if only.contains("withheld")));
    }

    #[test]
    fn each_is_told_once_and_a_write_has_the_last_word() {
        let [a, b, c] = ["a", "b", "c"].map(|name| ObjectRef::new("v1", "Pod", None, name));
        let mut warnings = Warnings::default();
        for object in [&a, &b, &c, &a] {
            warnings.note(object, ["old".to_owned()].into(), false);
        }
        warnings.note(&c, BTreeSet::new(), true);
        assert_eq!(warnings.lines(), ["Pod a, Pod b: old"]);
    }
}
