//! The managedFields that an object should have before a release is applied to it. The rules are in docs/repair.md.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::entry::{Entry, Role};
use super::evidence::{is_stored_as, last_applied};
use super::field_set::FieldSet;
use super::path::{Path, Step, child, is_list_key, lookup, spelt};
use super::repair::{Repair, RepairReason};
use super::{APPLIER, BOOKKEEPER};
use crate::channel::RECORD_PREFIX;

/// Two names for one field. The server fills either from the other, so one alone cannot be dropped or changed.
const ALIASES: [(&str, &str); 2] = [("serviceAccountName", "serviceAccount"), ("serviceAccount", "serviceAccountName")];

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

impl<'a> Takeover<'a> {
    /// Rules 1 to 4.
    pub fn plan(live: &'a Value, manifest: &'a Value, history: &History) -> Self {
        let ours =
            Entry::new(APPLIER, "Apply", manifest["apiVersion"].as_str().unwrap_or_default(), FieldSet::default());
        let mut this = Self { live, manifest, before: Vec::new(), ours, others: Vec::new(), log: BTreeMap::new() };
        this.relabel_dead_versions(history);
        this.merge_predecessors(&history.pinned);
        this.ours.fields = this.ours.fields.union(&history.respelt.iter().cloned().collect());
        this.take_on_evidence(&history.pinned);
        this.take_aliases();
        this.take_dropped(&history.pinned);
        this
    }

    fn relabel_dead_versions(&mut self, history: &History) {
        for mut entry in history.entries.iter().cloned() {
            if history.dead_versions.contains(&entry.api_version) {
                entry.api_version.clone_from(&self.ours.api_version);
                self.note(RepairReason::DeadVersion, Some(&entry.manager), None);
            }
            entry.add_to(&mut self.before);
        }
    }

    fn merge_predecessors(&mut self, pinned: &[Path]) {
        for mut entry in self.before.clone() {
            let role = entry.role();
            if role.is_installer() {
                let records = entry.fields.take(|path| self.is_record(path));
                for path in records.iter() {
                    self.note(RepairReason::Record, Some(&entry.manager), Some(path));
                }
                Entry::new(BOOKKEEPER, "Update", &self.ours.api_version, records).add_to(&mut self.others);

                let taken = entry.fields.take(|path| role == Role::Ours || !is_within(path, pinned));
                if role == Role::Predecessor && !taken.is_empty() {
                    self.note(RepairReason::Predecessor, Some(&entry.manager), None);
                }
                self.ours.fields = self.ours.fields.union(&taken);
                self.ours.time = self.ours.time.take().max(entry.time.clone());
            }
            entry.add_to(&mut self.others);
        }
    }

    fn is_record(&self, path: &[Step]) -> bool {
        let is_record_key = matches!(path, [_, _, Step::Field(key)] if key.starts_with(RECORD_PREFIX));
        is_record_key
            && self.manifest["kind"] == "Namespace"
            && path[1] == Step::field("annotations")
            && self.is_undeclared(path)
    }

    fn take_on_evidence(&mut self, pinned: &[Path]) {
        let Some(applied) = last_applied(self.live) else { return };
        let mut proven = FieldSet::default();
        for entry in self.others.iter().filter(|entry| entry.role() == Role::Ambiguous) {
            for path in entry.fields.iter().filter(|path| self.is_undeclared(path) && !is_within(path, pinned)) {
                let Some((declared, stored)) = lookup(&applied, path).zip(lookup(self.live, path)) else { continue };
                let is_container = entry.fields.has_below(path) || path.last().is_some_and(Step::is_item);
                if is_container || is_stored_as(declared, stored) {
                    proven.insert(path.clone());
                }
            }
        }
        // Rule 4 does the taking, with its guards; this only shows which parts are ours to drop.
        for path in proven.difference(&self.ours.fields.with_ancestors()).iter() {
            self.ours.fields.insert(path.clone());
        }
    }

    fn take_aliases(&mut self) {
        for path in self.ours.fields.clone().iter() {
            let Some((Step::Field(name), parent)) = path.split_last() else { continue };
            let Some((_, alias)) = ALIASES.iter().find(|(one, _)| one == name) else { continue };
            let alias = child(parent, Step::field(alias));
            let in_pod = lookup(self.live, parent).is_some_and(|parent| parent["containers"].is_array());
            let is_stale = self.is_undeclared(&alias) && lookup(self.manifest, path) != lookup(self.live, &alias);
            // A new value under the current name replaces the old name's by itself.
            let heals_itself = name == ALIASES[0].0 && lookup(self.manifest, path).is_some();
            if in_pod
                && is_stale
                && !heals_itself
                && self.ours.fields.insert(alias.clone())
                && self.owners(&alias).is_empty()
            {
                self.note(RepairReason::Dropped, None, Some(&alias));
            }
        }
    }

    /// From the inside out, so that by a struct's turn it is known whether anybody keeps something in it.
    fn take_dropped(&mut self, pinned: &[Path]) {
        let installed = self.installed().with_ancestors();
        for path in self.ours.fields.with_ancestors().iter().rev() {
            let peer_holds = self.others.iter().any(|entry| entry.role() == Role::Peer && entry.fields.contains(path));
            if !self.is_undeclared(path) || peer_holds || is_within(path, pinned) {
                continue;
            }
            let reason = if installed.contains(path) { RepairReason::Dropped } else { RepairReason::LastApplied };
            let is_item = path.last().is_some_and(Step::is_item);
            if is_item || !self.others.iter().any(|entry| entry.fields.has_below(path)) {
                self.take(path, reason, |entry| entry.role() != Role::Peer);
            } else if self.ours.fields.remove(path) && self.applied().contains(path) && !self.is_held_exactly(path) {
                // In a part without a schema, the server would remove it with all that others have in it.
                self.note(RepairReason::Shared, Some(APPLIER), Some(path));
            }
        }
    }

    /// Rules 5 and 6: makes the part at `path` ours alone, so that the apply removes it.
    pub fn take_whole(&mut self, path: &[Step], reason: RepairReason) {
        if self.owners(path).is_empty() {
            self.note(reason, None, Some(path));
        }
        self.take(path, reason, |_| true);
    }

    fn take(&mut self, path: &[Step], reason: RepairReason, from: impl Fn(&Entry) -> bool) {
        self.ours.fields.insert(path.to_vec());
        for index in 0..self.others.len() {
            let entry = &mut self.others[index];
            if from(entry) && entry.fields.has_under(path) {
                entry.fields.take(|held| held.starts_with(path));
                let owner = entry.manager.clone();
                self.note(reason, Some(&owner), Some(path));
            }
        }
    }

    fn note(&mut self, reason: RepairReason, owner: Option<&str>, path: Option<&[Step]>) {
        let paths = self.log.entry((reason, owner.map(Into::into))).or_default();
        if let Some(path) = path {
            paths.insert(path.to_vec());
        }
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

    fn held_before(&self, by: impl Fn(Role) -> bool) -> FieldSet {
        self.before.iter().filter(|entry| by(entry.role())).flat_map(|entry| entry.fields.iter().cloned()).collect()
    }

    fn applied(&self) -> FieldSet {
        self.held_before(|role| role == Role::Ours)
    }

    fn installed(&self) -> FieldSet {
        self.held_before(Role::is_installer)
    }
}

/// What a takeover comes to.
impl Takeover<'_> {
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
        let may_have_installed = |entry: &Entry| entry.role().may_be_installer() || self.also_declares(entry);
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
}

fn is_within(path: &[Step], roots: &[Path]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}
