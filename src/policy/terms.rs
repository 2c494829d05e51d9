//! The `drift`, `health`, `canary` and `ignore` settings: what is done about edits, how a release is waited for, how it
//! is tried on a few Nodes first, and which fields it leaves alone.

use std::time::Duration;

use json_patch::jsonptr::Pointer;
use serde::{Deserialize, Serialize};

use super::mapping::{Mapping, parsed};
use super::object_filter::ObjectFilter;
use crate::channel::Selector;
use crate::manifest::{Flaw, Object, YamlNode};

const FIVE_MINUTES: Duration = Duration::from_secs(300);
/// The most that `canary.nodes` may be, since the chosen Nodes' names have to fit in an annotation.
const MAX_NODES: usize = 50;

/// What a pass does about an addon whose installed objects were edited or deleted.
///
/// ```
/// use addon_channels::{ApplyOptions, Drift};
///
/// let options = ApplyOptions::new().drift(Drift::Report);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Drift {
    /// Do not check for drift.
    #[default]
    Ignore,
    /// Check, and report the addon as [`Drifted`](crate::Outcome::Drifted).
    Report,
    /// Check, and apply the addon again if it has drifted.
    Correct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HealthTerms {
    pub timeout: Duration,
    pub settle: Duration,
    pub rolls_back: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CanaryTerms {
    /// How many Nodes of each operating system and architecture.
    pub nodes: usize,
    /// A valid label selector, or empty for all Nodes.
    pub node_selector: String,
    pub soak: Duration,
    pub timeout: Duration,
    pub needs_approval: bool,
}

impl HealthTerms {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "health", &["timeout", "settle", "rollback"])?;
        Ok(Self {
            timeout: fields.positive_duration("timeout")?.unwrap_or(FIVE_MINUTES),
            settle: fields.duration("settle")?.unwrap_or(Duration::from_secs(10)),
            rolls_back: fields.flag("rollback")?.unwrap_or(true),
        })
    }
}

impl CanaryTerms {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "a canary", &["nodes", "nodeSelector", "soak", "timeout", "promote"])?;
        let count = |text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MAX_NODES).contains(count));
            count.ok_or_else(|| format!("give a number from 1 to {MAX_NODES}"))
        };
        Ok(Self {
            nodes: fields.parsed("nodes", count)?.unwrap_or(1),
            node_selector: fields
                .parsed("nodeSelector", |text| Selector::parse(text).map(|_| text.trim().to_owned()))?
                .unwrap_or_default(),
            soak: fields.duration("soak")?.unwrap_or(FIVE_MINUTES),
            timeout: fields.positive_duration("timeout")?.unwrap_or(FIVE_MINUTES),
            needs_approval: fields.word("promote", &[("auto", false), ("manual", true)])?.unwrap_or(false),
        })
    }
}

/// Fields that a release sets only when it creates their object.
pub(crate) struct Ignore {
    pub target: ObjectFilter,
    /// JSON pointers.
    pub(super) paths: Vec<String>,
}

impl Ignore {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "an ignore rule", &["target", "paths"])?;
        let target = ObjectFilter::read(fields.required("target", fields.get("target")?)?)?;
        let paths = fields.list("paths", |node| parsed(node, "a path", ignored_path))?;
        Ok(Self { target, paths: fields.required("paths", Some(paths).filter(|paths| !paths.is_empty()))? })
    }

    /// The paths that none of the targeted `objects` has. Each is most likely a mistake.
    pub fn unset_in(&self, objects: &[Object]) -> Vec<&str> {
        let targets: Vec<_> = objects.iter().filter(|object| self.target.matches(object)).map(Object::value).collect();
        self.paths
            .iter()
            .map(String::as_str)
            .filter(|path| targets.iter().all(|it| it.pointer(path).is_none()))
            .collect()
    }
}

fn ignored_path(text: &str) -> Result<String, String> {
    let pointer = match Pointer::parse(text) {
        Ok(pointer) if !text.ends_with('/') => pointer,
        _ => return Err("give a JSON pointer, such as /data/Corefile, with ~1 for a / in a key".into()),
    };
    let segments: Vec<_> = pointer.tokens().map(|token| token.decoded().into_owned()).collect();
    match segments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["apiVersion" | "kind" | "status", ..] | ["metadata"] | ["metadata", "name" | "namespace", ..] => {
            Err("only an object's content, labels and annotations can be ignored".into())
        }
        ["metadata", "labels" | "annotations", _, _, ..] => Err("write ~1 for the / in the key".into()),
        ref segments if segments.contains(&"*") => {
            Err("a path has no wildcards, so name each item by its number".into())
        }
        // The server stores a Secret's `stringData` under `data`.
        ["stringData", ..] => Ok(text.replacen("stringData", "data", 1)),
        _ => Ok(text.into()),
    }
}
