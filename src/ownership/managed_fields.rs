//! Entries of managedFields, and the role that each field manager plays in a repair.

use serde_json::{Value, json};

use super::evidence::last_applied;
use super::field_set::FieldSet;
use super::path::{Path, Segment};
use crate::json::items;
use crate::manifest::LAST_APPLIED;

/// The field manager of addons' objects. It is kOps' own, so that either program can follow the other.
pub(crate) const APPLIER: &str = "kops";
/// The field manager of records, revisions and the lock. It differs from [`APPLIER`] so that applying an addon never
/// removes them.
pub(crate) const BOOKKEEPER: &str = "channels";
/// The server's name for whoever wrote the fields that have no owner.
pub(crate) const UNKNOWN_WRITER: &str = "before-first-apply";

const HELM: &str = "helm";
const CLIENT_SIDE: &str = "kubectl-client-side-apply";
/// What we rename a `kubectl-client-side-apply` entry to when a person made it, and not an earlier kOps.
pub(super) const BY_HAND: &str = "kubectl-client-side-apply-by-hand";
/// Holds what a stranger's object had before any addon declared it.
pub(super) const FOUND: &str = "before-first-install";
/// Holds what an earlier installer set and a release has dropped, if the server does not allow removing it.
pub(super) const UNREMOVABLE: &str = "kops-unremovable";

/// Whether the object with this metadata has an entry of [`APPLIER`].
pub(crate) fn was_written_by_us(metadata: &Value) -> bool {
    items(&metadata["managedFields"]).any(|entry| entry["manager"] == APPLIER)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldsEntry {
    pub manager: String,
    /// `Apply` or `Update`.
    pub operation: String,
    pub api_version: String,
    pub subresource: String,
    pub time: Option<String>,
    pub fields: FieldSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The entry that our applies replace.
    Ours,
    /// An Update entry from one of the ways in which earlier versions of kOps installed addons, or [`UNREMOVABLE`].
    Predecessor,
    /// `kubectl` or `before-first-apply`, which may own both what kOps once installed and what people and controllers
    /// wrote.
    Ambiguous,
    /// Anybody else who updated the object, and Helm, which writes only when a person runs it.
    Editor,
    /// Another manager that uses server-side apply, or any write through a subresource. It is assumed to still want the
    /// fields that it owns.
    Peer,
}

impl Role {
    pub fn of(manager: &str, operation: &str, subresource: &str) -> Self {
        match (manager, operation, subresource) {
            (APPLIER, "Apply", "") => Self::Ours,
            (APPLIER | CLIENT_SIDE | UNREMOVABLE, "Update", "") => Self::Predecessor,
            (UNKNOWN_WRITER | "kubectl", "Update", "") => Self::Ambiguous,
            (_, "Update", "") | (HELM, "Apply", "") => Self::Editor,
            _ => Self::Peer,
        }
    }

    pub fn is_installer(self) -> bool {
        matches!(self, Self::Ours | Self::Predecessor)
    }

    pub fn may_be_installer(self) -> bool {
        self.is_installer() || self == Self::Ambiguous
    }
}

impl FieldsEntry {
    pub fn new(manager: &str, operation: &str, api_version: &str, fields: FieldSet) -> Self {
        Self {
            manager: manager.into(),
            operation: operation.into(),
            api_version: api_version.into(),
            subresource: String::new(),
            time: None,
            fields,
        }
    }

    pub fn role(&self) -> Role {
        Role::of(&self.manager, &self.operation, &self.subresource)
    }

    /// Whether the API server treats the two as the same entry. A manager has one Apply entry, but one Update entry for
    /// each API version.
    pub fn same_writer(&self, other: &Self) -> bool {
        (&self.manager, &self.operation, &self.subresource) == (&other.manager, &other.operation, &other.subresource)
            && (self.operation == "Apply" || self.api_version == other.api_version)
    }

    /// Adds this entry to `entries`, merging it into one from the same writer if there is one. An empty entry is not
    /// added.
    pub fn add_to(self, entries: &mut Vec<Self>) {
        match entries.iter_mut().find(|other| other.same_writer(&self)) {
            Some(other) => other.fields = other.fields.union(&self.fields),
            None if self.fields.is_empty() => {}
            None => entries.push(self),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({
            "manager": self.manager,
            "operation": self.operation,
            "apiVersion": self.api_version,
            "subresource": self.subresource,
            "time": self.time,
            "fieldsType": "FieldsV1",
            "fieldsV1": self.fields.to_json(),
        })
    }

    pub(super) fn from_json(entry: &Value) -> Option<Self> {
        let text = |name: &str| entry[name].as_str().unwrap_or_default();
        let fields = entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::from_json)?;
        let subresource = text("subresource").into();
        let time = entry["time"].as_str().map(Into::into);
        Some(Self { subresource, time, ..Self::new(text("manager"), text("operation"), text("apiVersion"), fields) })
    }
}

/// An object's managedFields; `None` if they are in a form that we do not know, and so must not rewrite.
///
/// An entry that a person made with client-side `kubectl apply` is returned under the name [`BY_HAND`].
pub(crate) fn entries_of(object: &Value) -> Option<Vec<FieldsEntry>> {
    let stored = stored_entries(object)?;
    let by_hand: Vec<_> = stored.iter().map(|entry| is_by_hand(entry, &stored, object)).collect();
    let mut entries = Vec::new();
    for (mut entry, is_by_hand) in stored.into_iter().zip(by_hand) {
        if is_by_hand {
            entry.manager = BY_HAND.into();
        }
        if entry.manager == BY_HAND {
            entry.add_to(&mut entries);
        } else {
            entries.push(entry);
        }
    }
    Some(entries)
}

/// Whether the object has a person's client-side apply that is not yet stored under [`BY_HAND`]. It has to be renamed
/// now, since after our next apply it could not be told from an earlier kOps' entry.
pub(crate) fn has_new_work_by_hand(object: &Value) -> bool {
    items(&object["metadata"]["managedFields"]).any(|entry| entry["manager"] == CLIENT_SIDE)
        && stored_entries(object).is_some_and(|stored| stored.iter().any(|entry| is_by_hand(entry, &stored, object)))
}

fn stored_entries(object: &Value) -> Option<Vec<FieldsEntry>> {
    items(&object["metadata"]["managedFields"]).map(FieldsEntry::from_json).collect()
}

/// Whether `entry` is a person's client-side `kubectl apply`. kOps once installed addons that way too, but never after
/// it had moved to server-side apply.
fn is_by_hand(entry: &FieldsEntry, entries: &[FieldsEntry], object: &Value) -> bool {
    if entry.manager != CLIENT_SIDE || entry.role() != Role::Predecessor {
        return false;
    }
    let Some(ours) = entries.iter().find(|it| it.role() == Role::Ours) else { return false };
    let is_later = entry.time.as_ref().zip(ours.time.as_ref()).is_some_and(|(theirs, ours)| theirs > ours);
    // If an earlier kOps created the object, some older entry shares fields with ours. If none does, our own apply
    // created it, and the client-side apply came later.
    let is_annotations = |path: &Path| path[..] == ["metadata", "annotations"].map(Segment::field);
    let shares = |it: &FieldsEntry| it.fields.iter().any(|path| ours.fields.has_under(path) && !is_annotations(path));
    let has_creator = entries.iter().any(|it| it.role() != Role::Ours && it.role().may_be_installer() && shares(it));
    // `last_applied` rejects an annotation that holds an exported object, and kOps never applied one of those.
    let is_export = || object["metadata"]["annotations"][LAST_APPLIED].is_string() && last_applied(object).is_none();
    is_later || !has_creator || is_export()
}

/// The union of the field sets of the `chosen` entries.
pub(crate) fn fields_of(entries: &[FieldsEntry], chosen: impl Fn(&FieldsEntry) -> bool) -> FieldSet {
    entries.iter().filter(|entry| chosen(entry)).flat_map(|entry| entry.fields.iter().cloned()).collect()
}

/// Whether our own Apply entry is among `entries`.
pub(crate) fn has_ours(entries: &[FieldsEntry]) -> bool {
    entries.iter().any(|entry| entry.role() == Role::Ours)
}
