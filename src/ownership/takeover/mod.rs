//! The managedFields that an object should have before a release is applied to it.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::evidence::is_stored_as;
use super::field_set::FieldSet;
use super::indexed::Indexed;
use super::managed_fields::{BY_HAND, FOUND, FieldsEntry, Role, fields_of};
use super::path::{Path, Segment, is_list_key, spelt};
use super::repair::{Repair, RepairReason};

/// The field managers of manual edits. They never count as an installer, even if a release comes to declare the same
/// value as somebody's hotfix.
const MANUAL_EDITORS: [&str; 7] =
    [BY_HAND, FOUND, "kubectl-annotate", "kubectl-edit", "kubectl-label", "kubectl-patch", "kubectl-set"];

/// What is known of an object's owners and past releases: the input to [`Takeover::plan`].
#[derive(Debug, Default)]
pub(crate) struct Ownership {
    pub entries: Vec<FieldsEntry>,
    /// The API versions in `entries` at which the kind is no longer served, or that the object does not fit.
    pub dead_versions: Vec<String>,
    /// Fields that installers own under another API version's name for them, as paths in the manifest's version.
    pub respelt: Vec<Path>,
    /// Parts that cannot be removed from a live object, and so stay with their owners.
    pub pinned: Vec<Path>,
    /// Parts that the release leaves to others, and that keep their values.
    pub kept: Vec<Path>,
    /// Unowned fields that a webhook or a person added, and that would be removed along with a struct or map that the
    /// release drops.
    pub injected: FieldSet,
    /// Whether no entry is left of whoever installed the object. The entries of its editors may then be lost too.
    pub has_lost_owners: bool,
    /// The object's manifests in earlier releases. Set only if its installers' entries are lost, as after a restore
    /// from a backup.
    pub lost_releases: Vec<Value>,
}

/// A plan for moving fields between an object's managedFields entries, so that applying the manifest removes exactly
/// what the release drops.
pub(crate) struct Takeover<'a> {
    live: Indexed<'a>,
    manifest: Indexed<'a>,
    last_applied: Option<Indexed<'a>>,
    lost_releases: Vec<Indexed<'a>>,
    /// What is pinned or kept. No rule takes it.
    spared: FieldSet,
    /// The entries before the takeover, with dead API versions already relabelled, since no server would store those
    /// again.
    before: Vec<FieldsEntry>,
    ours: FieldsEntry,
    others: Vec<FieldsEntry>,
    /// Other managers that own a value which the manifest also declares. Such a manager is probably a tool that once
    /// installed this addon.
    other_installers: BTreeSet<String>,
    /// The paths that changed owner, by reason and former owner. An empty set stands for a change to a whole entry.
    log: BTreeMap<(RepairReason, Option<String>), FieldSet>,
}

impl Takeover<'_> {
    pub fn manifest(&self) -> &Value {
        self.manifest.root()
    }

    pub fn is_needed(&self) -> bool {
        !self.log.is_empty()
    }

    /// Whether we give up ownership of something, so that it stays although a plain apply would remove it.
    pub fn lets_go(&self) -> bool {
        self.log.keys().any(|(reason, _)| matches!(reason, RepairReason::Shared | RepairReason::HandedOver))
    }

    pub fn repairs(&self) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for ((reason, owner), paths) in &self.log {
            let covered = |path: &Path| {
                let mut same_owner = self.log.iter().filter(|((_, other), _)| other == owner);
                same_owner.any(|(_, paths)| paths.covers(&path[..path.len() - 1]))
            };
            let whole = paths.is_empty().then(|| "metadata.managedFields".into());
            let paths = paths.roots().into_iter().filter(|path| !covered(path)).map(|path| spelt(&path)).chain(whole);
            repairs.extend(paths.map(|path| Repair { path, former_owner: owner.clone(), reason: *reason }));
        }
        repairs
    }

    /// The object's managedFields after the takeover.
    pub fn after(&self) -> Vec<FieldsEntry> {
        std::iter::once(&self.ours).chain(&self.others).filter(|entry| !entry.fields.is_empty()).cloned().collect()
    }

    /// Like [`Self::after`], for an object from which [`Self::removals`] are already gone.
    ///
    /// Our fields go in an Update entry, so that the apply which follows removes nothing. It would otherwise remove the
    /// defaults that replaced the removed values, and empty maps and lists.
    pub fn after_removals(&self) -> Vec<FieldsEntry> {
        let mut ours = FieldsEntry { operation: "Update".into(), ..self.ours.clone() };
        self.removals().iter().for_each(|path| ours.fields.remove_under(path));
        let mut entries = Vec::new();
        std::iter::once(ours).chain(self.others.clone()).for_each(|entry| entry.add_to(&mut entries));
        entries
    }

    /// The parts that the apply will remove.
    pub fn removals(&self) -> Vec<Path> {
        self.removed_by(&self.ours.fields, self.others.iter())
    }

    /// Those of the removals that an apply would not make without the takeover.
    pub fn added_removals(&self) -> Vec<Path> {
        let anyway = self.removed_by(&self.applied(), self.before.iter().filter(|entry| entry.role() != Role::Ours));
        let anyway = FieldSet::from_iter(anyway);
        self.removals().into_iter().filter(|path| !anyway.covers(path)).collect()
    }

    /// Predicts what an apply removes: the undeclared parts that `ours` owns and none of `others` does. As on the
    /// server, owning a field counts as owning the structs around it, but a list item is owned only if its own path is
    /// in the set.
    fn removed_by<'e>(&self, ours: &FieldSet, others: impl Iterator<Item = &'e FieldsEntry> + Clone) -> Vec<Path> {
        let holds = |set: &FieldSet, path: &Path| {
            if path.last().is_some_and(Segment::is_item) { set.contains(path) } else { set.has_under(path) }
        };
        let is_removed = |path: &Path| {
            holds(ours, path) && self.is_undeclared(path) && !others.clone().any(|entry| holds(&entry.fields, path))
        };
        ours.with_ancestors().take(is_removed).roots()
    }

    /// The other managers that hold anything of the part at `path`.
    pub fn owners(&self, path: &[Segment]) -> Vec<String> {
        Vec::from_iter(self.holders(path).map(|entry| entry.manager.clone()).collect::<BTreeSet<_>>())
    }

    /// Whether an earlier release had something in the part at `path`.
    pub fn was_ours(&self, path: &[Segment]) -> bool {
        self.ours.fields.has_under(path)
    }

    /// Whether nobody has a claim to the part at `path`: it is neither pinned nor kept, and each of its owners may have
    /// installed the addon.
    pub fn is_unclaimed(&self, path: &[Segment]) -> bool {
        // The server defaults fields but never list items. So somebody added any item that the last-applied annotation
        // lacks.
        let is_added = || {
            path.last().is_some_and(Segment::is_item)
                && self.last_applied.as_ref().is_some_and(|applied| !applied.has(path))
        };
        let may_have_installed = |entry: &FieldsEntry| match entry.role() {
            Role::Ambiguous => !is_added(),
            role => role.is_installer() || self.other_installers.contains(&entry.manager),
        };
        // After a restore, one manager holds everything, and only the manifests tell who added what.
        let was_never_declared = path.last().is_some_and(Segment::is_item)
            && !self.lost_releases.is_empty()
            && !self.lost_releases.iter().chain(&self.last_applied).any(|manifest| manifest.has(path));
        !self.spared.covers(path)
            && !was_never_declared
            && self.holders(path).all(|entry| entry.subresource.is_empty() && may_have_installed(entry))
    }

    /// Whether rule 5 may remove the undeclared part at `path`, should the object be invalid with it.
    pub fn may_be_leftover(&self, path: &[Segment]) -> bool {
        self.is_unclaimed(path) || self.was_ours(path) && self.holders(path).all(|entry| entry.subresource.is_empty())
    }

    fn holders(&self, path: &[Segment]) -> impl Iterator<Item = &FieldsEntry> {
        self.others.iter().filter(move |entry| entry.fields.has_under(path))
    }

    /// Whether `entry` owns a live value that the manifest declares too.
    fn also_declares(&self, entry: &FieldsEntry) -> bool {
        entry.fields.iter().filter(|path| !is_list_key(path) && !entry.fields.has_below(path)).any(|path| {
            let declared =
                self.manifest.get(path).filter(|value| value.as_object().is_none_or(|fields| !fields.is_empty()));
            declared.zip(self.live.get(path)).is_some_and(|(declared, stored)| is_stored_as(declared, stored))
        })
    }

    /// Whether the live object has a part that the manifest lacks.
    fn is_undeclared(&self, path: &[Segment]) -> bool {
        let is_spec = path.first() != Some(&Segment::field("status"));
        // The key of a declared item may be left to its default.
        let implied = is_list_key(path) && self.manifest.has(&path[..path.len() - 1]);
        is_spec && !self.manifest.mentions(path) && self.live.mentions(path) && !implied
    }

    fn is_held_exactly(&self, path: &[Segment]) -> bool {
        self.others.iter().any(|entry| entry.fields.contains(path))
    }

    /// What our Apply entry owned before the takeover.
    fn applied(&self) -> FieldSet {
        fields_of(&self.before, |entry| entry.role() == Role::Ours)
    }

    /// What all installers owned before the takeover.
    fn installed(&self) -> FieldSet {
        fields_of(&self.before, |entry| entry.role().is_installer())
    }
}
