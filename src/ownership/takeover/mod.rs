//! The managedFields that an object should have before a release is applied to it.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::entry::{Entry, Role, fields_of};
use super::evidence::{is_stored_as, last_applied};
use super::field_set::FieldSet;
use super::path::{Path, Step, is_list_key, lookup, spelt};
use super::repair::{Repair, RepairReason};

/// With these, people change an object. That a release catches up with a hotfix does not make them its installer.
const HAND_TOOLS: [&str; 5] = ["kubectl-annotate", "kubectl-edit", "kubectl-label", "kubectl-patch", "kubectl-set"];

/// An object's past, as far as the server can tell it.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub entries: Vec<Entry>,
    /// Those of the entries' versions at which the kind is not served.
    pub dead_versions: Vec<String>,
    /// What installers hold under another version's spelling, in the manifest's.
    pub respelt: Vec<Path>,
    /// Parts that cannot be removed from a live object, and so stay with their owners.
    pub pinned: Vec<Path>,
}

pub(crate) struct Takeover<'a> {
    live: &'a Value,
    manifest: &'a Value,
    /// The entries as they were, but for dead versions, which no server would store again.
    before: Vec<Entry>,
    ours: Entry,
    others: Vec<Entry>,
    /// The paths that changed hands, by reason and former owner. A whole entry has none.
    log: BTreeMap<(RepairReason, Option<String>), FieldSet>,
}

impl Takeover<'_> {
    pub fn manifest(&self) -> &Value {
        self.manifest
    }

    pub fn is_needed(&self) -> bool {
        !self.log.is_empty()
    }

    pub fn repairs(&self) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for ((reason, owner), paths) in &self.log {
            let covered = |path: &Path| {
                let same_owner =
                    self.log.iter().filter(|((_, other), _)| other == owner).flat_map(|(_, paths)| paths.iter());
                same_owner.into_iter().any(|other| other.len() < path.len() && path.starts_with(other))
            };
            let whole = paths.is_empty().then(|| "metadata.managedFields".into());
            let paths = paths.roots().into_iter().filter(|path| !covered(path)).map(|path| spelt(&path)).chain(whole);
            repairs.extend(paths.map(|path| Repair { path, former_owner: owner.clone(), reason: *reason }));
        }
        repairs
    }

    pub fn before(&self) -> &[Entry] {
        &self.before
    }

    pub fn after(&self) -> Vec<Entry> {
        std::iter::once(&self.ours).chain(&self.others).filter(|entry| !entry.fields.is_empty()).cloned().collect()
    }

    /// The parts that the apply will remove.
    pub fn removals(&self) -> Vec<Path> {
        self.removed_by(&self.ours.fields, self.others.iter())
    }

    /// Those of the removals that an apply would not make without the takeover.
    pub fn added_removals(&self) -> Vec<Path> {
        let anyway = self.removed_by(&self.applied(), self.before.iter().filter(|entry| entry.role() != Role::Ours));
        self.removals().into_iter().filter(|path| !is_within(path, &anyway)).collect()
    }

    /// The server's rule: to hold a field is to hold the structs around it, but a list item is held only by name.
    fn removed_by<'e>(&self, ours: &FieldSet, others: impl Iterator<Item = &'e Entry> + Clone) -> Vec<Path> {
        let holds = |set: &FieldSet, path: &Path| {
            if path.last().is_some_and(Step::is_item) { set.contains(path) } else { set.has_under(path) }
        };
        let goes = |path: &Path| {
            holds(ours, path) && self.is_undeclared(path) && !others.clone().any(|entry| holds(&entry.fields, path))
        };
        ours.with_ancestors().take(goes).roots()
    }

    /// The other managers that hold anything of the part at `path`.
    pub fn owners(&self, path: &[Step]) -> Vec<String> {
        Vec::from_iter(self.holders(path).map(|entry| entry.manager.clone()).collect::<BTreeSet<_>>())
    }

    /// Whether an earlier release had something in the part at `path`.
    pub fn was_ours(&self, path: &[Step]) -> bool {
        self.ours.fields.has_under(path)
    }

    /// Whether the part at `path` has no holder but ones that may have installed the addon.
    pub fn is_unclaimed(&self, path: &[Step]) -> bool {
        // The server defaults fields, never list items, so one that the last-applied manifest lacks was added.
        let is_added = || {
            path.last().is_some_and(Step::is_item)
                && last_applied(self.live).is_some_and(|applied| lookup(&applied, path).is_none())
        };
        let may_have_installed = |entry: &Entry| match entry.role() {
            Role::Ambiguous => !is_added(),
            role => role.is_installer() || !HAND_TOOLS.contains(&entry.manager.as_str()) && self.also_declares(entry),
        };
        self.holders(path).all(|entry| entry.subresource.is_empty() && may_have_installed(entry))
    }

    /// Whether rule 5 may remove the undeclared part at `path`, should the object be invalid with it.
    pub fn may_be_leftover(&self, path: &[Step]) -> bool {
        self.is_unclaimed(path) || self.was_ours(path) && self.holders(path).all(|entry| entry.subresource.is_empty())
    }

    fn holders(&self, path: &[Step]) -> impl Iterator<Item = &Entry> {
        self.others.iter().filter(move |entry| entry.fields.has_under(path))
    }

    /// Whether `entry` holds a value that the manifest declares, which marks another tool that installed this addon.
    fn also_declares(&self, entry: &Entry) -> bool {
        entry.fields.iter().filter(|path| !is_list_key(path) && !entry.fields.has_below(path)).any(|path| {
            let declared =
                lookup(self.manifest, path).filter(|value| value.as_object().is_none_or(|fields| !fields.is_empty()));
            declared.zip(lookup(self.live, path)).is_some_and(|(declared, stored)| is_stored_as(declared, stored))
        })
    }

    /// Whether the live object has a part that the manifest lacks.
    fn is_undeclared(&self, path: &[Step]) -> bool {
        let is_spec = path.first() != Some(&Step::field("status"));
        // The key of a declared item may be left to its default.
        let implied = is_list_key(path) && lookup(self.manifest, &path[..path.len() - 1]).is_some();
        is_spec && lookup(self.manifest, path).is_none() && lookup(self.live, path).is_some() && !implied
    }

    fn is_held_exactly(&self, path: &[Step]) -> bool {
        self.others.iter().any(|entry| entry.fields.contains(path))
    }

    fn applied(&self) -> FieldSet {
        fields_of(&self.before, |entry| entry.role() == Role::Ours)
    }

    fn installed(&self) -> FieldSet {
        fields_of(&self.before, |entry| entry.role().is_installer())
    }
}

fn is_within(path: &[Step], roots: &[Path]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}
