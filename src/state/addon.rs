//! An addon's state, as read from its Namespace's annotations: kOps' record, and our hold and notes.

use std::collections::BTreeMap;
use std::fmt;

use super::journal_entry::{Head, Verb};
use super::notes::{Hold, Listing, Note, Signer};
use crate::channel::{Location, RECORD_PREFIX, Record};
use crate::cluster::HOME;
use crate::source::Channel;

// kOps reads everything under its own prefix as a record, so ours have other prefixes.
pub(super) const HOLD_PREFIX: &str = "hold.channels/";
pub(super) const SKIP_PREFIX: &str = "skip.channels/";
pub(super) const PENDING_PREFIX: &str = "pending.channels/";
pub(super) const PATCHES_PREFIX: &str = "patches.channels/";
pub(super) const APPROVAL_PREFIX: &str = "approval.channels/";
pub(super) const SIGNER_PREFIX: &str = "signer.channels/";
pub(super) const LISTING_PREFIX: &str = "listing.channels/";
/// On `kube-system`.
pub(super) const HOLD_ALL: &str = "channels/hold-all";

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
    /// The record's channel, with any credentials that kOps recorded.
    pub location: Option<Location>,
    /// Its own hold, and that of all addons. Neither has ended yet.
    pub hold: Option<Hold>,
    pub hold_all: Option<Hold>,
    /// The release that a person has allowed to land.
    pub approval: Option<Note>,
    pub signer: Option<Signer>,
    pub listing: Listing,
    /// A release that was rolled back.
    pub skip: Option<Note>,
    /// An upgrade that began and has not been recorded, so that objects may be of either release. This note is the
    /// fallback for when there is no journal.
    pub pending: Option<Note>,
    /// What is unfinished in its journal.
    pub journal: Head,
    /// The revision of the journal's open entry, if its channel needs a signature now and that release has none.
    pub unsigned: Option<u64>,
}

impl AddonState {
    /// From the `annotations` of its Namespace, and those of `kube-system`.
    pub fn from_annotations(
        id: AddonId,
        annotations: &BTreeMap<String, String>,
        home: &BTreeMap<String, String>,
        now: i64,
    ) -> Self {
        let text = |prefix: &str| annotations.get(&format!("{prefix}{}", id.name));
        let note = |prefix| text(prefix).and_then(|text| serde_json::from_str::<Note>(text).ok());
        let mut record = text(RECORD_PREFIX).and_then(|text| Record::parse(text));
        // kOps' own binary may have recorded another release since, and it knows nothing of these notes.
        if let (Some(record), Some(patched)) = (&mut record, note(PATCHES_PREFIX).map(|note| note.release()))
            && patched.same_manifest(record)
        {
            record.patches_digest = patched.patches_digest;
        }
        let if_recorded = |prefix| if record.is_some() { text(prefix) } else { None };
        let is_unrecorded = |note: &Note| !record.as_ref().is_some_and(|record| note.names(record));
        Self {
            hold: text(HOLD_PREFIX).and_then(|text| Hold::parse(text, now)),
            hold_all: home.get(HOLD_ALL).and_then(|text| Hold::parse(text, now)),
            approval: note(APPROVAL_PREFIX),
            signer: if_recorded(SIGNER_PREFIX).map(|text| Signer::parse(text)),
            listing: if_recorded(LISTING_PREFIX).map(|text| Listing::parse(text)).unwrap_or_default(),
            skip: note(SKIP_PREFIX).filter(is_unrecorded),
            pending: note(PENDING_PREFIX).filter(is_unrecorded),
            location: text(RECORD_PREFIX).and_then(|text| Record::location_in(text)),
            record,
            id,
            journal: Head::default(),
            unsigned: None,
        }
    }

    /// Of its two holds, the one that lasts longer.
    pub fn held(&self) -> Option<&Hold> {
        self.hold_all.iter().chain(&self.hold).max_by_key(|hold| hold.until.unwrap_or(i64::MAX))
    }

    /// The channel that it came from; empty if there is none.
    pub fn channel(&self) -> &str {
        self.record.as_ref().map_or(&self.journal.channel, |record| &record.channel)
    }

    pub fn is_being_removed(&self) -> bool {
        self.journal.open.as_ref().is_some_and(|entry| entry.verb == Verb::Remove)
    }

    /// Whether its channel's URL had a query that is not recorded.
    pub fn has_lost_query(&self) -> bool {
        let first_install = self.journal.open.as_ref().map(|entry| &entry.to);
        self.record.as_ref().or(first_install).is_some_and(|record| record.has_query)
    }

    /// That channel as a source to read from, if its whole location is known.
    pub fn source(&self) -> Option<Channel> {
        if self.has_lost_query() {
            return None;
        }
        self.location.clone().or_else(|| Location::parse(self.channel()).ok()).map(Channel::at)
    }

    /// Whether `other` is this addon, or a record that it left behind when it moved to another Namespace.
    pub fn is_same_addon(&self, other: &Self) -> bool {
        self.id == other.id || self.record.as_ref().is_some_and(|record| other.is_of(&self.id.name, record))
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
        AddonState::from_annotations(AddonId::new(HOME, "dns"), &annotations, &annotations, 100)
    }

    #[test]
    fn version_1_notes_stay_readable() {
        let read = state(&[
            ("hold.channels/dns", "true"),
            ("skip.channels/dns", r#"{"version":1,"id":"a","manifestHash":"2","failure":"it crashed"}"#),
            ("pending.channels/dns", r#"{"version":1,"id":"a","manifestHash":"3"}"#),
        ]);
        let release = |hash: &str| Record { id: "a".into(), manifest_hash: hash.into(), ..Record::default() };
        assert_eq!(read.hold, Some(Hold::default()));
        assert_eq!(read.skip, Some(Note::new(&release("2"), Some("it crashed".into()))));
        assert_eq!(read.pending, Some(Note::new(&release("3"), None)));
    }

    #[test]
    fn a_hold_ends_at_its_time_and_the_longer_of_two_counts() {
        let until = |annotations: &[_]| state(annotations).held().map(|hold| hold.until);
        let own = ("hold.channels/dns", r#"{"version":2,"until":101}"#);
        assert_eq!(until(&[("hold.channels/dns", r#"{"version":2,"until":100}"#)]), None);
        assert_eq!(until(&[own]), Some(Some(101)));
        assert_eq!(until(&[own, ("channels/hold-all", "true")]), Some(None));
    }

    #[test]
    fn patches_count_only_for_the_release_that_they_were_recorded_with() {
        let patches = ("patches.channels/dns", r#"{"version":1,"id":"","manifestHash":"3","patchesDigest":"ab"}"#);
        let digest = |record| state(&[patches, ("addons.k8s.io/dns", record)]).record.unwrap().patches_digest;
        assert_eq!([r#"{"manifestHash":"3"}"#, r#"{"manifestHash":"4"}"#].map(digest), ["ab", ""]);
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
