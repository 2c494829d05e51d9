//! The rules that move fields between entries. docs/repair.md has them in words.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{MANUAL_EDITORS, Ownership, Takeover};
use crate::channel::RECORD_PREFIX;
use crate::json::text;
use crate::manifest::LAST_APPLIED;
use crate::ownership::evidence::{is_stored_as, last_applied};
use crate::ownership::injected::injected;
use crate::ownership::managed_fields::{UNREMOVABLE, fields_of};
use crate::ownership::path::{Path, Segment, child};
use crate::ownership::{
    APPLIER, BOOKKEEPER, FieldSet, FieldsEntry, Indexed, RepairReason, Role, Shape, UNKNOWN_WRITER, leaves,
    resolve_nulls, with_keys,
};

/// Two names for one field. The server fills either from the other, so one alone cannot be dropped or changed:
/// <https://github.com/kubernetes/kubernetes/issues/72519>.
const ALIASES: [(&str, &str); 2] = [("serviceAccountName", "serviceAccount"), ("serviceAccount", "serviceAccountName")];

/// Fields of built-in kinds that were renamed between a removed API version and the current one, as (kind, old path,
/// new path). They are listed here because no server can convert them any longer.
const RENAMED: [(&str, &str, &str); 4] = [
    ("Ingress", "spec.backend", "spec.defaultBackend"),
    ("CustomResourceDefinition", "spec.conversion.webhookClientConfig", "spec.conversion.webhook.clientConfig"),
    (
        "CustomResourceDefinition",
        "spec.conversion.conversionReviewVersions",
        "spec.conversion.webhook.conversionReviewVersions",
    ),
    ("PriorityLevelConfiguration", "spec.limited.assuredConcurrencyShares", "spec.limited.nominalConcurrencyShares"),
];

impl<'a> Takeover<'a> {
    /// Plans the takeover by rules 1 to 4 of docs/repair.md.
    pub fn plan(live: &'a Value, manifest: &'a Value, ownership: &Ownership) -> Self {
        let shape = Shape::of(&ownership.entries);
        let index = |manifest: &Value| Indexed::owning(with_keys(manifest, live, &shape).0);
        let mut takeover = Self {
            live: Indexed::new(live),
            manifest: Indexed::new(manifest),
            last_applied: last_applied(live).map(|mut applied| {
                resolve_nulls(&mut applied, live);
                index(&applied)
            }),
            lost_releases: ownership.lost_releases.iter().map(index).collect(),
            spared: ownership.pinned.iter().chain(&ownership.kept).cloned().collect(),
            before: Vec::new(),
            ours: FieldsEntry::new(APPLIER, "Apply", text(&manifest["apiVersion"]), FieldSet::default()),
            others: Vec::new(),
            other_installers: BTreeSet::new(),
            log: BTreeMap::new(),
        };
        takeover.relabel_dead_versions(ownership);
        takeover.merge_predecessors(&ownership.pinned.iter().cloned().collect());
        takeover.find_other_installers();
        takeover.take_respelt(&ownership.respelt);
        takeover.take_on_evidence();
        takeover.take_aliases();
        takeover.hand_over(&ownership.kept);
        takeover.protect_injected(&ownership.injected, &shape);
        takeover.take_dropped();
        takeover
    }

    /// An entry at a version that is no longer served can make every apply fail:
    /// <https://github.com/kubernetes/kubernetes/issues/111937>.
    fn relabel_dead_versions(&mut self, ownership: &Ownership) {
        for mut entry in ownership.entries.iter().cloned() {
            if ownership.dead_versions.contains(&entry.api_version) {
                entry.api_version.clone_from(&self.ours.api_version);
                self.rename_fields(&mut entry.fields);
                self.log_repair(RepairReason::DeadVersion, Some(&entry.manager), None);
            }
            entry.add_to(&mut self.before);
        }
    }

    fn rename_fields(&self, fields: &mut FieldSet) {
        let path = |text: &str| text.split('.').map(Segment::field).collect::<Path>();
        for (_, old, new) in RENAMED.iter().filter(|(kind, ..)| self.manifest()["kind"] == *kind) {
            if fields.has_under(&path(old)) {
                fields.remove_under(&path(old));
                let mut renamed = leaves(self.live.root(), &path(new), &Shape::default());
                // The `caBundle` may be a CA injector's, which cannot be told from here. The injector will own it again
                // after its next write.
                renamed.retain(|leaf| leaf.last() != Some(&Segment::field("caBundle")));
                *fields = fields.union(&renamed.into_iter().collect());
            }
        }
    }

    fn find_other_installers(&mut self) {
        let tools = self.others.iter().filter(|entry| !MANUAL_EDITORS.contains(&entry.manager.as_str()));
        self.other_installers = tools.filter(|it| self.also_declares(it)).map(|it| it.manager.clone()).collect();
    }

    /// Gives up the `kept` parts that only we own, since the apply would otherwise remove them.
    fn hand_over(&mut self, kept: &[Path]) {
        for path in kept {
            if self.ours.fields.has_under(path) && self.holders(path).next().is_none() {
                self.ours.fields.remove_under(path);
                self.log_repair(RepairReason::HandedOver, Some(APPLIER), Some(path));
            }
        }
    }

    /// Merges the installers' entries into ours. The server treats an Update and an Apply as two owners, even under one
    /// manager name: <https://github.com/kubernetes/kubernetes/issues/99003>.
    fn merge_predecessors(&mut self, pinned: &FieldSet) {
        for mut entry in self.before.clone() {
            let role = entry.role();
            if role.is_installer() {
                let records = entry.fields.take(|path| self.is_record(path));
                for path in records.iter() {
                    self.log_repair(RepairReason::Record, Some(&entry.manager), Some(path));
                }
                FieldsEntry::new(BOOKKEEPER, "Update", &self.ours.api_version, records).add_to(&mut self.others);

                let taken = entry.fields.take(|path| role == Role::Ours || !self.spared.covers(path));
                if role == Role::Predecessor && !taken.is_empty() {
                    self.log_repair(RepairReason::Predecessor, Some(&entry.manager), None);
                }
                self.ours.fields = self.ours.fields.union(&taken);
                // Pinned fields move to a manager of their own. Under the old name they would later be mistaken for a
                // person's `kubectl apply`, or for the temporary entry that a repair leaves.
                let unremovable = entry.fields.take(|path| pinned.covers(path));
                FieldsEntry::new(UNREMOVABLE, "Update", &entry.api_version, unremovable).add_to(&mut self.others);
                self.ours.time = self.ours.time.take().max(entry.time.clone());
            }
            entry.add_to(&mut self.others);
        }
    }

    /// Takes the fields that we own under a different path: that of another API version, or a Secret's `stringData`,
    /// which is stored as `data`.
    fn take_respelt(&mut self, respelt: &[Path]) {
        let string_data = [Segment::field("stringData")];
        let keys =
            self.ours.fields.under(&string_data).filter(|path| path.len() == 2 && self.manifest()["kind"] == "Secret");
        let stored: Vec<_> = keys.map(|path| vec![Segment::field("data"), path[1].clone()]).collect();
        // If somebody has set the key since, it is theirs.
        let unclaimed = stored.into_iter().filter(|path| self.is_undeclared(path) && self.is_unclaimed(path));
        for path in unclaimed.collect::<Vec<_>>().iter().chain(respelt) {
            self.ours.fields.insert(path.clone());
            self.log_repair(RepairReason::Dropped, Some(APPLIER), Some(path));
        }
    }

    fn is_record(&self, path: &[Segment]) -> bool {
        let is_record_key = matches!(path, [_, _, Segment::Field(key)] if key.starts_with(RECORD_PREFIX));
        is_record_key
            && self.manifest()["kind"] == "Namespace"
            && path[1] == Segment::field("annotations")
            && self.is_undeclared(path)
    }

    /// Rule 3: takes fields from [`Role::Ambiguous`] managers where the last-applied annotation proves that an earlier
    /// release set them.
    fn take_on_evidence(&mut self) {
        let Some(applied) = &self.last_applied else { return };
        let is_proven = |entry: &FieldsEntry, path: &Path| {
            let is_container = entry.fields.has_below(path) || path.last().is_some_and(Segment::is_item);
            match (applied.get(path), self.live.get(path)) {
                (Some(declared), Some(stored)) => is_container || is_stored_as(declared, stored),
                (None, None) => applied.mentions(path) && self.live.mentions(path),
                _ => false,
            }
        };
        let ambiguous = self.others.iter().filter(|entry| entry.role() == Role::Ambiguous);
        let proven = ambiguous.flat_map(|entry| entry.fields.iter().filter(|path| is_proven(entry, path)));
        let mut declared: FieldSet = proven.filter(|path| !self.spared.covers(path)).cloned().collect();

        // This only marks the parts as ours. `take_dropped` then takes them from their other owners, with its safety
        // checks.
        let dropped = declared.take(|path| self.is_undeclared(path));
        self.ours.fields = self.ours.fields.union(&dropped.difference(&self.ours.fields.with_ancestors()));

        // If the apply removes the annotation, this is the last chance to use it, also for what is still declared.
        if self.ours.fields.contains(&["metadata", "annotations", LAST_APPLIED].map(Segment::field)) {
            declared.iter().rev().for_each(|path| self.take_declared(path));
        }
    }

    /// Moves a field that is still declared from ambiguous managers to us, so that a later release that drops it can
    /// remove it.
    fn take_declared(&mut self, path: &[Segment]) {
        for index in 0..self.others.len() {
            let entry = &mut self.others[index];
            let owns_fields_inside = !path.last().is_some_and(Segment::is_item) && entry.fields.has_below(path);
            if entry.role() == Role::Ambiguous && !owns_fields_inside && entry.fields.contains(path) {
                entry.fields.remove(path);
                let owner = entry.manager.clone();
                self.ours.fields.insert(path.to_vec());
                self.log_repair(RepairReason::LastApplied, Some(&owner), Some(path));
            }
        }
    }

    /// Whether the repair removes one of the [`ALIASES`]. As long as that field is there, the server overrides the
    /// other name with its value.
    pub fn removes_alias(&self) -> bool {
        let is_alias = |name: &str| ALIASES.iter().any(|(alias, _)| *alias == name);
        self.removals().iter().any(|path| matches!(path.last(), Some(Segment::Field(name)) if is_alias(name)))
    }

    fn take_aliases(&mut self) {
        for path in self.ours.fields.clone().iter() {
            let Some((Segment::Field(name), parent)) = path.split_last() else { continue };
            let Some((_, alias)) = ALIASES.iter().find(|(one, _)| one == name) else { continue };
            let alias = child(parent, Segment::field(alias));
            let in_pod = self.live.get(parent).is_some_and(|parent| parent["containers"].is_array());
            let is_stale = self.is_undeclared(&alias) && self.manifest.get(path) != self.live.get(&alias);
            // If the manifest sets `serviceAccountName`, the server overwrites `serviceAccount` with it.
            let heals_itself = name == ALIASES[0].0 && self.manifest.get(path).is_some_and(|value| value != "");
            if !in_pod || !is_stale || heals_itself {
                continue;
            }
            let is_new = self.ours.fields.insert(alias.clone());
            if is_new && self.owners(&alias).is_empty() {
                self.log_repair(RepairReason::Dropped, None, Some(&alias));
            }
        }
    }

    /// Gives what a mutating webhook added to the manager `before-first-apply`. Without an owner, it would be removed
    /// along with a list or map that the release drops.
    fn protect_injected(&mut self, known: &FieldSet, shape: &Shape) {
        let held = fields_of(&self.others, |_| true).union(&self.ours.fields);
        let mut protected = known.clone();
        for path in known.iter() {
            self.log_repair(RepairReason::Shared, Some(APPLIER), Some(&path[..path.len() - 1]));
        }
        for path in self.ours.fields.with_ancestors().iter() {
            let is_in_dropped_item =
                || (1..=path.len()).any(|end| path[end - 1].is_item() && self.is_undeclared(&path[..end]));
            if !self.is_undeclared(path) || is_in_dropped_item() {
                continue;
            }
            let was_applied = |part: &Path| self.last_applied.as_ref().is_some_and(|it| it.has(&part[..=path.len()]));
            let injected = injected(&self.live, path, &held, shape).take(|part| !was_applied(part));
            if !injected.is_empty() {
                protected = protected.union(&injected);
                self.log_repair(RepairReason::Shared, Some(APPLIER), Some(path));
            }
        }
        FieldsEntry::new(UNKNOWN_WRITER, "Update", &self.ours.api_version, protected).add_to(&mut self.others);
    }

    /// Rule 4: takes what the release drops from its other owners. Paths are visited from the inside out, so that by a
    /// struct's turn it is known whether anybody still owns a field in it.
    fn take_dropped(&mut self) {
        let installed = self.installed().with_ancestors();
        let applied = self.applied();
        for path in self.ours.fields.with_ancestors().iter().rev() {
            let peer_holds = self.others.iter().any(|entry| entry.role() == Role::Peer && entry.fields.contains(path));
            if !self.is_undeclared(path) || peer_holds || self.spared.covers(path) || self.spared.has_under(path) {
                continue;
            }
            let reason = if installed.contains(path) { RepairReason::Dropped } else { RepairReason::LastApplied };
            let is_item = path.last().is_some_and(Segment::is_item);
            if is_item || !self.others.iter().any(|entry| entry.fields.has_below(path)) {
                self.take(path, reason, |entry| entry.role() != Role::Peer);
                continue;
            }
            let was_ours = self.ours.fields.remove(path);
            if was_ours && applied.contains(path) && !self.is_held_exactly(path) {
                // We gave up the struct. If it has no schema, the server would otherwise remove it along with the
                // others' fields.
                self.log_repair(RepairReason::Shared, Some(APPLIER), Some(path));
            }
        }
    }

    /// Rules 5 and 6: makes the part at `path` ours alone, so that the apply removes it.
    pub fn take_whole(&mut self, path: &[Segment], reason: RepairReason) {
        if self.owners(path).is_empty() {
            self.log_repair(reason, None, Some(path));
        }
        self.take(path, reason, |_| true);
    }

    fn take(&mut self, path: &[Segment], reason: RepairReason, from: impl Fn(&FieldsEntry) -> bool) {
        self.ours.fields.insert(path.to_vec());
        for index in 0..self.others.len() {
            let entry = &mut self.others[index];
            if from(entry) && entry.fields.has_under(path) {
                entry.fields.remove_under(path);
                let owner = entry.manager.clone();
                self.log_repair(reason, Some(&owner), Some(path));
            }
        }
    }

    fn log_repair(&mut self, reason: RepairReason, owner: Option<&str>, path: Option<&[Segment]>) {
        let paths = self.log.entry((reason, owner.map(Into::into))).or_default();
        if let Some(path) = path {
            paths.insert(path.to_vec());
        }
    }
}
