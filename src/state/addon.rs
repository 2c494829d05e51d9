//! One addon as its Namespace's annotations tell it: kOps' record, and our hold and notes.

use std::collections::BTreeMap;
use std::fmt;

use super::entry::Head;
use super::note::Note;
use crate::channel::{RECORD_PREFIX, Record};
use crate::cluster::HOME;

// kOps reads everything under its own prefix as a record, so ours have other prefixes.
pub(super) const HOLD_PREFIX: &str = "hold.channels/";
pub(super) const SKIP_PREFIX: &str = "skip.channels/";
pub(super) const PENDING_PREFIX: &str = "pending.channels/";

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AddonState {
    pub id: AddonId,
    pub record: Option<Record>,
    pub held: bool,
    /// A release that was rolled back.
    pub skip: Option<Note>,
    /// An upgrade that began and has not been recorded: objects may be of either release.
    pub pending: Option<Note>,
    /// What is unfinished in its journal.
    pub journal: Head,
}

impl AddonState {
    pub fn from_annotations(id: AddonId, annotations: &BTreeMap<String, String>) -> Self {
        let text = |prefix: &str| annotations.get(&format!("{prefix}{}", id.name));
        let record = text(RECORD_PREFIX).and_then(|text| Record::parse(text));
        // kOps' own binary may have finished the upgrade, and it knows nothing of these notes.
        let is_unrecorded = |note: &Note| !record.as_ref().is_some_and(|record| note.names(record));
        let note = |prefix| text(prefix).and_then(|text| serde_json::from_str(text).ok()).filter(is_unrecorded);
        let held = text(HOLD_PREFIX).is_some_and(|value| value != "false");
        Self { skip: note(SKIP_PREFIX), pending: note(PENDING_PREFIX), held, record, id, journal: Head::default() }
    }

    /// The channel that it came from; empty if there is none.
    pub fn channel(&self) -> &str {
        self.record.as_ref().map_or(&self.journal.channel, |record| &record.channel)
    }

    /// Whether this is a record of the addon that the channel of `record` calls `name`, in whichever Namespace.
    pub fn is_of(&self, name: &str, record: &Record) -> bool {
        self.id.name == name && self.record.as_ref().is_some_and(|own| own.same_channel(record))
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
