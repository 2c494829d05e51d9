//! One addon as its Namespace's annotations tell it: kOps' record, and our hold and notes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::channel::{RECORD_PREFIX, Record};
use crate::cluster::HOME;

// kOps reads everything under its own prefix as a record, so ours have other prefixes.
pub(super) const HOLD_PREFIX: &str = "hold.channels/";
pub(super) const SKIP_PREFIX: &str = "skip.channels/";
pub(super) const PENDING_PREFIX: &str = "pending.channels/";
const NOTE_VERSION: u32 = 1;

/// Which addon: the Namespace that holds its record, and its name. It displays as a person would type it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct AddonId {
    pub name: String,
    pub namespace: String,
}

impl AddonId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { name: name.into(), namespace: namespace.into() }
    }
}

impl fmt::Display for AddonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace == HOME { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// All that the cluster remembers of one addon, revisions aside.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AddonState {
    pub id: AddonId,
    pub record: Option<Record>,
    pub held: bool,
    /// A release that was rolled back.
    pub skip: Option<Note>,
    /// An upgrade that began and has not been recorded: objects may be of either release.
    pub pending: Option<Note>,
}

impl AddonState {
    pub fn from_annotations(id: AddonId, annotations: &BTreeMap<String, String>) -> Self {
        let text = |prefix: &str| annotations.get(&format!("{prefix}{}", id.name));
        let record = text(RECORD_PREFIX).and_then(|text| Record::parse(text));
        // kOps' own binary may have finished the upgrade, and it knows nothing of these notes.
        let is_unrecorded = |note: &Note| !record.as_ref().is_some_and(|record| note.names(record));
        let note = |prefix| text(prefix).and_then(|text| serde_json::from_str(text).ok()).filter(is_unrecorded);
        let held = text(HOLD_PREFIX).is_some_and(|value| value != "false");
        Self { skip: note(SKIP_PREFIX), pending: note(PENDING_PREFIX), held, record, id }
    }

    /// Whether this is a record of the addon that the channel of `record` calls `name`, in whichever Namespace.
    pub fn is_of(&self, name: &str, record: &Record) -> bool {
        self.id.name == name && self.record.as_ref().is_some_and(|own| own.same_channel(record))
    }
}

/// Names a release in a skip or pending annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    version: u32,
    id: String,
    manifest_hash: String,
    /// How the release failed, unless a person asked for the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether a pending release is one that a rollback leads to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

impl Note {
    pub fn new(release: &Record, failure: Option<String>) -> Self {
        let Record { id, manifest_hash, .. } = release.clone();
        Self { version: NOTE_VERSION, id, manifest_hash, failure, rollback: false }
    }

    pub fn of_rollback(target: &Record) -> Self {
        Self { rollback: true, ..Self::new(target, None) }
    }

    pub fn names(&self, release: &Record) -> bool {
        (&self.id, &self.manifest_hash) == (&release.id, &release.manifest_hash)
    }

    pub fn release(&self) -> Record {
        Record { id: self.id.clone(), manifest_hash: self.manifest_hash.clone(), ..Record::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(annotations: &[(&str, &str)]) -> AddonState {
        let annotations = annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        AddonState::from_annotations(AddonId::new(HOME, "dns"), &annotations)
    }

    #[test]
    fn version_1_notes_stay_readable() {
        let read = state(&[
            ("hold.channels/dns", "true"),
            ("skip.channels/dns", r#"{"version":1,"id":"a","manifestHash":"2","failure":"it crashed"}"#),
            ("pending.channels/dns", r#"{"version":1,"id":"a","manifestHash":"3"}"#),
        ]);
        let release = |hash: &str| Record { id: "a".into(), manifest_hash: hash.into(), ..Record::default() };
        assert!(read.held);
        assert_eq!(read.skip, Some(Note::new(&release("2"), Some("it crashed".into()))));
        assert_eq!(read.pending, Some(Note::new(&release("3"), None)));
    }

    #[test]
    fn an_upgrade_that_kops_finished_is_not_pending() {
        let read = state(&[
            ("addons.k8s.io/dns", r#"{"manifestHash":"3","systemGeneration":1}"#),
            ("pending.channels/dns", r#"{"version":1,"id":"","manifestHash":"3"}"#),
        ]);
        assert_eq!(read.pending, None);
    }
}
