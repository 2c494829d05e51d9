//! An addon's journal: what is being done to it, what it takes to finish or undo that, and what was done before.
//!
//! An entry is written before the first change that it describes. So any node, in any later pass, can take it up.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::addon::AddonId;
use super::follow_up::Postponed;
use super::journal_entry::{Head, JournalEntry, Phase, Verb};
use super::notes::Signer;
use super::release::Release;
use crate::channel::{PruneRule, Record};
use crate::health::is_healthy_by_existing;
use crate::identity::{ObjectKey, ObjectRef};
use crate::ownership::Snapshot;

const HISTORY_KEPT: usize = 20;
/// As many as the revisions that are kept.
const LANDED_KEPT: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Journal {
    pub id: AddonId,
    pub head: Head,
    pub body: JournalBody,
    /// How it was last read or written; `None` if it is not stored.
    pub(super) stored: Option<StoredJournal>,
}

#[derive(Clone, Debug)]
pub(super) struct StoredJournal {
    pub uid: String,
    pub resource_version: String,
    pub created: i64,
    pub header: JournalHeader,
}

/// In an annotation of the journal's Secret, so that a listing of metadata tells all that is unfinished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JournalHeader {
    pub version: u32,
    pub namespace: String,
    pub addon: String,
    /// The SHA-256 of the packed body, and into how many parts that is cut.
    pub digest: String,
    pub parts: usize,
    pub head: Head,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JournalBody {
    /// The closed entries, oldest first.
    pub history: Vec<JournalEntry>,
    /// Every object that any release wrote, and that has not been seen deleted.
    pub inventory: BTreeSet<ObjectRef>,
    /// What the open entry is to bring about.
    pub work: Work,
    /// How to get back to the recorded release, from this entry and any unfinished ones that it replaced.
    pub undo: Undo,
    /// For rolling back the last upgrades, oldest first: the release before each, and the fields that others had set in
    /// the objects which it changed or deleted. For a takeover the record is blank, and the objects are whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ways_back: Vec<(Record, Undo)>,
    /// Release 0.1.1 kept only the last of them, under this name.
    #[serde(skip_serializing)]
    pub(super) displaced: Option<(Record, Undo)>,
    /// Release 0.1.1 made trial writes to get past a webhook's denial. If it was cut off, this is how to undo them, and
    /// the record at the time.
    pub experiment: Undo,
    pub experiment_from: Option<Record>,
    /// What was deleted while a late write could still bring it back.
    pub strays: BTreeSet<ObjectRef>,
    /// The Nodes of the last canary, unless an upgrade has landed since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub canary_nodes: Vec<String>,
    /// The workloads whose configuration has changed while their pods did not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<UnreadChange>,
    /// The DaemonSets that had pods before the last upgrade.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub had_pods: BTreeSet<ObjectRef>,
    /// For the head's follow-up: the objects whose health is watched, and those that are yet to be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<ObjectRef>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub postponed: Vec<Postponed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UnreadChange {
    pub workload: ObjectRef,
    pub configuration: Vec<ObjectRef>,
    /// Pods that are older than this have started with other configuration.
    pub time: i64,
}

/// A release, with all else that going to it involves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Work {
    pub release: Release,
    /// What these select is pruned, unless the release declares it.
    pub rules: Vec<PruneRule>,
    /// Nothing is pruned by these. They only give permission to delete objects with data, of the kinds that they name.
    pub naming_rules: Vec<PruneRule>,
    /// What an unfinished release created, and is to go whatever the rules are.
    pub strays: BTreeSet<ObjectRef>,
    /// The only objects that may take data with them, if there is such a limit.
    pub data_limit: Option<Vec<ObjectRef>>,
    /// The objects in which the fields of other managers are restored.
    pub restored: Vec<Snapshot>,
    /// The objects of the release that stay as they are, edits included.
    pub untouched: BTreeSet<ObjectRef>,
    /// The revision to store after a rollback that uses other patches. Unlike `release`, it has no fields of others.
    pub revision: Option<Release>,
    /// The key that verified the release's channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<Signer>,
    /// What may be left to delete once it has landed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub postponed: Vec<Postponed>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Undo {
    pub created: BTreeSet<ObjectRef>,
    /// The objects that are changed, and those that are deleted, as they were before.
    pub changed: Vec<Snapshot>,
    pub deleted: Vec<Snapshot>,
    /// Set if a program without a journal began the upgrade, so that the lists lack what that program did.
    pub is_incomplete: bool,
}

impl Work {
    pub fn of(release: Release) -> Self {
        Self { rules: release.prune.clone(), release, ..Self::default() }
    }
}

impl Undo {
    /// Adds what a later attempt does. Of each field, the first value that was known counts.
    pub fn extend(&mut self, later: Self) {
        // We planned to create these, but somebody else did so first.
        for snapshot in later.changed.iter().filter(|snapshot| !snapshot.was_installed) {
            self.created.remove(&snapshot.object.id);
        }
        let created: HashSet<_> = self.created.iter().map(ObjectRef::key).collect();
        let snapshots = self.changed.iter_mut().chain(&mut self.deleted);
        let mut known: HashMap<_, _> = snapshots.map(|snapshot| (snapshot.object.id.key(), snapshot)).collect();
        let mut is_new = |snapshot: &Snapshot| {
            let key = snapshot.object.id.key();
            if let Some(earlier) = known.get_mut(&key) {
                earlier.absorb(snapshot);
                return false;
            }
            !created.contains(&key)
        };
        let changed: Vec<_> = later.changed.into_iter().filter(&mut is_new).collect();
        let deleted: Vec<_> = later.deleted.into_iter().filter(&mut is_new).collect();
        self.created.extend(later.created.into_iter().filter(|id| !known.contains_key(&id.key())));
        self.changed.extend(changed);
        self.deleted.extend(deleted);
        self.is_incomplete |= later.is_incomplete;
    }

    /// The part about somebody else's objects that were only taken over, and that `release` does not declare.
    pub fn taken_over(&self, release: &Release) -> Self {
        let mut changed: Vec<_> = self.changed.iter().filter(|snapshot| !snapshot.was_installed).cloned().collect();
        if !changed.is_empty() {
            let declared: HashSet<_> = release.ids().map(ObjectRef::key).collect();
            changed.retain(|snapshot| !declared.contains(&snapshot.object.id.key()));
        }
        Self { changed, ..Self::default() }
    }

    pub fn changed_keys(&self) -> HashSet<ObjectKey> {
        self.changed.iter().map(|snapshot| snapshot.object.id.key()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.created.is_empty() && self.changed.is_empty() && self.deleted.is_empty()
    }
}

impl Journal {
    pub fn new(id: AddonId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &JournalEntry> {
        self.body.history.iter().chain(&self.head.open)
    }

    /// When it was first stored, if it has been.
    pub fn created(&self) -> Option<i64> {
        self.stored.as_ref().map(|stored| stored.created)
    }

    pub fn next_revision(&self) -> u64 {
        self.entries().map(|entry| entry.revision).max().unwrap_or(0).saturating_add(1)
    }

    pub fn begin(&mut self, entry: JournalEntry, work: Work) {
        // A canary is given the Nodes of the one before that have not recovered, so the others can be forgotten.
        if let Some(canary) = &entry.canary {
            self.body.canary_nodes = canary.daemon_sets.iter().flat_map(|set| set.nodes.clone()).collect();
        }
        let replaced = self.head.begin(JournalEntry { revision: self.next_revision(), ..entry });
        self.keep(replaced);
        self.add_to_inventory(work.release.ids());
        self.body.work = work;
    }

    pub fn close(&mut self, phase: Phase, now: i64) {
        let closed = self.head.close(phase);
        let (work, undo) = (std::mem::take(&mut self.body.work), std::mem::take(&mut self.body.undo));
        if let Some(entry) = &closed {
            self.keep_way_back(entry, undo);
            if phase == Phase::Landed {
                self.follow(entry, work, now);
            }
        }
        self.keep(closed);
        if self.head.rechecks.is_empty() {
            self.body.strays.clear();
        }
    }

    fn keep_way_back(&mut self, closed: &JournalEntry, mut undo: Undo) {
        // A rollback goes past a change of patches alone, to the manifest before.
        let changes_release = match closed.verb {
            Verb::Install => closed.changes_manifest() || closed.is_takeover,
            Verb::Rollback => closed.is_upgrade(),
            Verb::Remove => true,
        };
        if !changes_release {
            return;
        }
        // The rest is in the revision of the release before, if there is one.
        if !closed.is_takeover {
            undo.created.clear();
            undo.changed.retain(|snapshot| snapshot.has_others() || !snapshot.was_installed);
            undo.deleted.retain(Snapshot::has_others);
        }
        let returned_to = self.way_back_to(&closed.to);
        let ways = &mut self.body.ways_back;
        match (closed.verb, closed.phase) {
            (Verb::Install, Phase::Landed) if !undo.is_incomplete => {
                ways.push((closed.from.clone().unwrap_or_default(), undo));
                ways.drain(..ways.len().saturating_sub(LANDED_KEPT));
            }
            (Verb::Rollback, Phase::Landed) => ways.truncate(returned_to.unwrap_or(0)),
            _ => ways.clear(),
        }
    }

    fn way_back_to(&self, release: &Record) -> Option<usize> {
        self.body.ways_back.iter().rposition(|(before, _)| before.same_manifest(release))
    }

    /// What all the upgrades since `release` have displaced, as far as that is known.
    pub fn displaced_since(&self, release: &Record) -> Undo {
        let mut all = Undo::default();
        let Some(first) = self.way_back_to(release) else { return all };
        for (_, undo) in &self.body.ways_back[first..] {
            all.extend(undo.clone());
        }
        all
    }

    fn follow(&mut self, landed: &JournalEntry, work: Work, now: i64) {
        let Self { head, body, .. } = self;
        if landed.verb == Verb::Install && landed.is_upgrade() {
            body.canary_nodes.clear();
        }
        let goes_back = landed.verb == Verb::Remove || landed.verb == Verb::Rollback && landed.is_upgrade();
        // Forget the postponed deletions if another program has installed a release since, as that may need the
        // objects. A rollback or removal decides afresh what to delete.
        if head.follow_up_of(landed.from.as_ref()).is_none() || goes_back {
            body.postponed.clear();
        }
        // An earlier release's permission to delete data ends here. If the new release gives it too, the deletion
        // is in `work.postponed` again.
        if landed.is_upgrade() {
            body.postponed.iter_mut().for_each(|earlier| earlier.may_take_data = false);
        }
        if !body.postponed.is_empty() {
            let replaced = work.release.ids().chain(work.postponed.iter().map(|it| &it.id));
            let replaced: HashSet<_> = replaced.map(ObjectRef::key).collect();
            body.postponed.retain(|earlier| !replaced.contains(&earlier.id.key()));
        }
        body.postponed.extend(work.postponed);
        head.follow(landed, !body.postponed.is_empty(), now);
        if landed.is_watched() {
            body.watched = work.release.ids().filter(|id| !is_healthy_by_existing(id.group_kind())).cloned().collect();
        }
    }

    pub fn add_to_inventory<'a>(&mut self, objects: impl Iterator<Item = &'a ObjectRef> + Clone) {
        // An object is the same at every version of its kind, and the newest spelling stays.
        let keys: HashSet<_> = objects.clone().map(ObjectRef::key).collect();
        self.body.inventory.retain(|id| !keys.contains(&id.key()));
        self.body.inventory.extend(objects.cloned());
    }

    /// For objects that are deleted, or turn out not to be the addon's.
    pub fn take_from_inventory<'a>(&mut self, objects: impl Iterator<Item = &'a ObjectRef>) {
        let keys: HashSet<_> = objects.map(ObjectRef::key).collect();
        self.body.inventory.retain(|id| !keys.contains(&id.key()));
        self.body.postponed.retain(|it| !keys.contains(&it.id.key()));
    }

    /// Adds a closed entry to the history. However many fail, the last releases that landed stay in it.
    pub fn keep(&mut self, closed: Option<JournalEntry>) {
        let history = &mut self.body.history;
        // Repeated corrections of drift share one entry, so that they push no upgrade out of the history.
        if closed.as_ref().is_some_and(JournalEntry::is_reapply) {
            history.pop_if(|last| last.is_reapply());
        }
        history.extend(closed);
        while history.len() > HISTORY_KEPT {
            let is_landed_release =
                |it: &&JournalEntry| it.phase == Phase::Landed && it.verb == Verb::Install && !it.is_reapply();
            let landed = history.iter().rev().filter(is_landed_release);
            let kept: Vec<_> = landed.take(LANDED_KEPT).map(|entry| entry.revision).collect();
            history.remove(history.iter().position(|entry| !kept.contains(&entry.revision)).unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn land(journal: &mut Journal, from: &str, to: &str, phase: Phase) {
        let record = |hash: &str| Record { manifest_hash: hash.into(), ..Record::default() };
        journal.begin(
            JournalEntry { from: Some(record(from)), to: record(to), ..JournalEntry::default() },
            Work::default(),
        );
        journal.close(phase, 0);
    }

    #[test]
    fn neither_failures_nor_corrections_push_the_good_releases_out_of_the_history() {
        let mut journal = Journal::default();
        for (from, to) in [("0", "1"), ("1", "2"), ("2", "3"), ("3", "4"), ("4", "4"), ("4", "4")] {
            land(&mut journal, from, to, Phase::Landed);
        }
        assert_eq!(journal.entries().map(|entry| entry.revision).collect::<Vec<_>>(), [1, 2, 3, 4, 6]);
        (0..30).for_each(|bad| land(&mut journal, "4", &format!("bad-{bad}"), Phase::Superseded));
        let revisions: Vec<_> = journal.entries().map(|entry| entry.revision).collect();
        assert_eq!((revisions.len(), &revisions[..4]), (HISTORY_KEPT, &[2, 3, 4, 20][..]));
    }
}
