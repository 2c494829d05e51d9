//! What it takes to put an object back as it was before a release changed or deleted it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::field_set::FieldSet;
use super::indexed::Indexed;
use super::managed_fields::{BOOKKEEPER, FOUND, FieldsEntry, Role, entries_of, fields_of};
use super::merge::{merged, without};
use super::parts::only;
use super::path::{Path, Segment};
use super::shape::Shape;
use super::unchanged::content;
use crate::manifest::{Object, read_json};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Snapshot {
    /// The fields that installers owned, plus those fields of other managers that the release overwrites, removes or
    /// comes to share.
    pub object: Object,
    /// Whether an installer of addons had ever written it.
    pub was_installed: bool,
    /// A JSON object with only those fields of other managers, and the managedFields as they were then. `None` if there
    /// are no such fields.
    others: Option<String>,
}

impl Snapshot {
    /// Takes a snapshot of `live` before `manifest` is applied, or before it is deleted if there is no manifest.
    /// `result` is the object after the apply, if that is known. `is_strangers` says that somebody else
    /// created the object, so that none of its entries counts as an installer's.
    pub fn take(live: &Value, manifest: Option<&Value>, result: Option<&Value>, is_strangers: bool) -> Option<Self> {
        let entries = entries_of(live).unwrap_or_default();
        if entries.is_empty() {
            let object = Object::from_value(content(live)).ok()?;
            return Some(Self { object, was_installed: !is_strangers, others: None });
        }
        let stored = Indexed::new(live);
        let manifest = manifest.map(Indexed::new);
        let result = result.map(Indexed::new);
        let is_affected = |path: &Path| {
            manifest.as_ref().is_none_or(|manifest| manifest.has(path))
                || result.as_ref().is_some_and(|result| result.get(path) != stored.get(path))
        };
        let mut theirs = FieldSet::default();
        for entry in entries.iter().filter(|entry| is_other(entry) || is_strangers && entry.role().is_installer()) {
            let leaves = entry.fields.iter().filter(|path| !entry.fields.has_below(path) && is_affected(path));
            theirs = theirs.union(&leaves.cloned().collect());
        }
        let mut installed = fields_of(&entries, |entry| entry.role().may_be_installer() && !is_strangers);
        let was_installed = !installed.is_empty();
        // A Secret's `stringData` is stored as `data`.
        let string_data = [Segment::field("stringData")];
        let data =
            installed.under(&string_data).filter_map(|path| Some(vec![Segment::field("data"), path.get(1)?.clone()]));
        installed = installed.union(&data.collect());

        let shape = Shape::of(&entries);
        let others = (!theirs.is_empty()).then(|| {
            let mut others = only(live, &theirs, &shape);
            others["metadata"]["managedFields"] = live["metadata"]["managedFields"].clone();
            others.to_string()
        });
        Some(Self {
            object: Object::from_value(only(live, &installed.union(&theirs), &shape)).ok()?,
            was_installed,
            others,
        })
    }

    /// `manifest`, plus the values that other managers had set when the snapshot was taken. A value that they have
    /// changed since, according to `live`, is not restored.
    pub fn over(&self, manifest: &Object, live: Option<&Value>) -> Object {
        let Some((mut others, entries)) = self.others() else { return manifest.clone() };
        if let Some(live) = live {
            let held = fields_of(&entries_of(live).unwrap_or_default(), is_other);
            let (then, now) = (Indexed::new(&others), Indexed::new(live));
            let is_newer = |path: &&Path| !held.has_below(path) && then.get(path) != now.get(path);
            let newer: Vec<_> = held.iter().filter(is_newer).cloned().collect();
            others = without(&others, &newer);
        }
        let mut whole = merged(&manifest.value(), &content(&others), &Shape::of(&entries));
        whole["apiVersion"] = json!(manifest.id.api_version);
        Object::from_value(whole).unwrap_or_else(|_| manifest.clone())
    }

    /// Adds the fields of others that only a `later` snapshot of the same object has.
    pub fn absorb(&mut self, later: &Self) {
        let Some((more, more_entries)) = later.others() else { return };
        let (others, mut entries) = self.others().unwrap_or_else(|| (more.clone(), more_entries.clone()));
        for entry in more_entries.into_iter().filter(is_other) {
            entry.add_to(&mut entries);
        }
        let mut all = merged(&more, &content(&others), &Shape::of(&entries));
        all["metadata"]["managedFields"] = entries.iter().map(FieldsEntry::to_json).collect();
        self.others = Some(all.to_string());
        self.object = self.over(&self.object, None);
    }

    pub fn has_others(&self) -> bool {
        self.others.is_some()
    }

    /// The managedFields to write after a rollback: those in the snapshot, plus what other managers own `now`.
    ///
    /// Applying [`Snapshot::over`] makes us the owner of the others' fields. Unless they are handed back, the next
    /// release would remove them.
    pub fn owners(&self, now: Vec<FieldsEntry>) -> Vec<FieldsEntry> {
        let before =
            self.others().into_iter().flat_map(|(_, entries)| entries).filter(|entry| entry.subresource.is_empty());
        let mut entries = Vec::new();
        // The version of an old entry may no longer be served.
        for entry in before {
            FieldsEntry { api_version: self.object.id.api_version.clone(), ..entry }.add_to(&mut entries);
        }
        // The snapshot has the entries that became `FOUND` under their own names.
        let is_restored =
            |entry: &FieldsEntry| entry.role() == Role::Ours || entry.manager == FOUND && self.has_others();
        for entry in now.into_iter().filter(|entry| !is_restored(entry)) {
            entry.add_to(&mut entries);
        }
        entries
    }

    fn others(&self) -> Option<(Value, Vec<FieldsEntry>)> {
        let others = read_json(self.others.as_ref()?.as_bytes()).ok()?;
        entries_of(&others).map(|entries| (others, entries))
    }
}

/// Whether `entry` belongs to another manager whose values a rollback should restore. Writes through a subresource,
/// such as a status or an autoscaler's replica count, are left out because their controller repeats them.
fn is_other(entry: &FieldsEntry) -> bool {
    !entry.role().is_installer() && entry.subresource.is_empty() && entry.manager != BOOKKEEPER
}
