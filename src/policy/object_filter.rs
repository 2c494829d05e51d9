//! Which objects a patch or an `ignore` rule is for, as in a kustomization.

use std::collections::BTreeMap;
use std::fmt;

use regex_lite::Regex;
use serde_json::Value;

use super::mapping::Mapping;
use crate::channel::Selector;
use crate::identity::ObjectRef;
use crate::manifest::{Flaw, Object, YamlNode};

type Part = fn(&ObjectRef) -> &str;

/// The fields that are regular expressions, and what each is matched with.
const PATTERNS: [(&str, Part); 5] = [
    ("group", ObjectRef::group),
    ("version", |id| id.api_version.rsplit('/').next().unwrap_or_default()),
    ("kind", |id| &id.kind),
    ("namespace", |id| id.namespace.as_deref().unwrap_or_default()),
    ("name", |id| &id.name),
];
const SELECTORS: [(&str, &str); 2] = [("labelSelector", "labels"), ("annotationSelector", "annotations")];

#[derive(Default)]
pub(crate) struct ObjectFilter {
    patterns: Vec<(Part, Regex)>,
    selectors: Vec<(&'static str, Selector)>,
    /// Each field that was given, as it was written.
    pub(super) given: BTreeMap<&'static str, String>,
}

impl ObjectFilter {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let known = [PATTERNS.map(|it| it.0).as_slice(), &SELECTORS.map(|it| it.0)].concat();
        let fields = Mapping::new(node, "a target", &known)?;
        let mut target = Self::default();
        for name in known {
            if let Some(text) = fields.text(name)?.filter(|text| !text.trim().is_empty()) {
                target.given.insert(name, text);
            }
        }
        for (name, part) in PATTERNS.into_iter().filter(|(name, _)| target.given.contains_key(name)) {
            target.patterns.extend(fields.parsed(name, anchored_regex)?.map(|pattern| (part, pattern)));
        }
        for (name, map) in SELECTORS {
            target.selectors.extend(fields.parsed(name, Selector::parse)?.map(|selector| (map, selector)));
        }
        if target.given.is_empty() { Err(Flaw::new(node.at, "the target names nothing")) } else { Ok(target) }
    }

    /// The object that a strategic merge patch names in its own text, if it does.
    pub(super) fn named_in(patch: &Value) -> Option<Self> {
        let metadata = &patch["metadata"];
        let mut given = BTreeMap::from([("kind", patch["kind"].as_str()?), ("name", metadata["name"].as_str()?)]);
        given.extend(metadata["namespace"].as_str().map(|namespace| ("namespace", namespace)));
        let exactly =
            |(name, part): (&str, Part)| Some((part, anchored_regex(&regex_lite::escape(given.get(name)?)).ok()?));
        let patterns: Vec<_> = PATTERNS.into_iter().filter_map(exactly).collect();
        let given: BTreeMap<_, _> = given.into_iter().map(|(name, text)| (name, text.to_owned())).collect();
        (patterns.len() == given.len()).then_some(Self { patterns, selectors: Vec::new(), given })
    }

    pub fn matches(&self, object: &Object) -> bool {
        let is_selected = |(map, selector): &(&str, Selector)| {
            selector.matches(&serde_json::from_value(object.value()["metadata"][map].take()).unwrap_or_default())
        };
        self.patterns.iter().all(|(part, pattern)| pattern.is_match(part(&object.id)))
            && self.selectors.iter().all(is_selected)
    }

    pub(super) fn may_match_secrets(&self) -> bool {
        let is_plain = |kind: &str| kind.chars().all(char::is_alphanumeric);
        // A misspelling of `Secret` must not reveal the values either.
        let is_other = |kind: &str| is_plain(kind) && strsim::osa_distance(&kind.to_lowercase(), "secret") > 2;
        !self.given.get("kind").is_some_and(|kind| is_other(kind))
    }
}

/// Compiles `pattern` so that it must match the whole text, ignoring case.
fn anchored_regex(pattern: &str) -> Result<Regex, String> {
    let why = |error| format!("it is a regular expression, in which .* stands for any text: {error}");
    Regex::new(pattern).and_then(|_| Regex::new(&format!("(?i)^(?:{pattern})$"))).map_err(why)
}

/// Such as `kind Deployment, name coredns`.
impl fmt::Display for ObjectFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.given.iter().map(|(name, text)| format!("{name} {text}")).collect::<Vec<_>>().join(", "))
    }
}
