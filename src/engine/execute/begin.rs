//! What is written before an addon's first object: its journal entry, and whatever else a rollback needs.

use std::collections::BTreeMap;

use super::bookkeeping::{save, shuts_out_secrets, who};
use crate::channel::ADDON_LABEL;
use crate::cluster::{Class, Failure, Metadata, each};
use crate::engine::model::{Candidate, ChangeSet, Context, Milestone, Progress, Provenance, Release};
use crate::engine::rules::deletion::why_not_installed;
use crate::engine::rules::kinds::NAMESPACE;
use crate::engine::rules::order::is_used_by_pods;
use crate::engine::survey::{Locked, inventory};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::ownership::Snapshot;
use crate::state::records::{self, Changes};
use crate::state::{AddonId, Journal, JournalEntry, Note, Phase, Undo, UnreadChange, Verb, Work};

/// Begins each addon that has not failed, or fails it with nothing changed.
pub(super) async fn run(locked: &Locked, addons: &mut [Progress]) {
    let cx = &locked.cx;
    let mut notes = Vec::new();
    for (namespace, members) in by_namespace(addons.iter_mut().filter(|addon| !addon.is_failed())) {
        match records::annotations(&cx.api, &namespace).await {
            Ok(annotations) => notes.extend(reserve_room(&namespace, annotations, members)),
            Err(error) => members.into_iter().for_each(|addon| addon.fail(error.clone())),
        }
    }
    let labelled = labelled(cx, addons).await;
    let going_ahead: Vec<_> = addons.iter_mut().filter(|addon| !addon.is_failed()).collect();
    each(cx.api.concurrency(), going_ahead, |addon| begin_one(locked, addon, &labelled)).await;

    let needs_note = |addon: &Progress| {
        let intent = &addon.set.intent;
        let has_no_journal = cx.unsaved().contains_key(&intent.addon.id);
        notes.contains(&intent.addon.id) && (has_no_journal || intent.entry.active_canary().is_some())
    };
    let ends_skip = |addon: &Progress| {
        let intent = &addon.set.intent;
        intent.addon.skip.is_some() && intent.entry.ends_skip()
    };
    let noted = addons.iter_mut().filter(|addon| !addon.is_failed() && (needs_note(addon) || ends_skip(addon)));
    for (namespace, members) in by_namespace(noted) {
        let mut changes = Changes::default();
        for addon in &members {
            let intent = &addon.set.intent;
            if ends_skip(addon) {
                changes.skip(intent.name(), None);
            }
            if needs_note(addon) {
                changes.pending(intent.name(), Some(&pending_note(&intent.entry)));
            }
        }
        match records::update(&locked.writer, &namespace, |_| changes.clone()).await {
            // A webhook must not stop the upgrade here, since the release may be what mends it.
            Ok(()) | Err(Failure { class: Class::WebhookDown(_) | Class::Denied(_), .. }) => {}
            Err(failure) => {
                let error = failure.while_("noting that the upgrade begins");
                members.into_iter().for_each(|addon| addon.fail(error.clone()));
            }
        }
    }
}

pub(super) fn by_namespace<'a>(
    addons: impl Iterator<Item = &'a mut Progress>,
) -> BTreeMap<String, Vec<&'a mut Progress>> {
    let mut namespaces: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for addon in addons {
        namespaces.entry(addon.set.intent.addon.id.namespace.clone()).or_default().push(addon);
    }
    namespaces
}

/// The only trace of an upgrade whose journal cannot be stored. A canary always gets one, so that its DaemonSets do not
/// stay `OnDelete` if the journal is lost.
fn pending_note(entry: &JournalEntry) -> Note {
    let mut note = Note::new(&entry.to, None);
    (note.rollback, note.canary) = (entry.verb == Verb::Rollback, entry.active_canary().is_some());
    note
}

/// Fails the addons whose records would not fit in the Namespace's annotations. Returns the upgrades that have room for
/// a pending note as well.
fn reserve_room(
    namespace: &str,
    annotations: BTreeMap<String, String>,
    mut addons: Vec<&mut Progress>,
) -> Vec<AddonId> {
    let mut room = records::room(&annotations);
    let mut reserve = |changes: &Changes| {
        let Some(left) = room.checked_sub(changes.growth(&annotations)) else { return false };
        room = left;
        true
    };
    for addon in &mut addons {
        let intent = &addon.set.intent;
        let mut changes = Changes::default();
        changes.record(intent.name(), Some(&intent.entry.to)).signer(intent.name(), intent.work.signer.as_ref());
        if !reserve(&changes) {
            let message = format!(
                "its record would not fit in the 256 KiB of annotations that the Namespace {namespace} may have"
            );
            let hint =
                "Shorten the entry's id, remove annotations from the Namespace, or give the entry another namespace";
            addon.fail(Error::new(ErrorKind::Rejected, message).with_hint(hint));
        }
    }
    let upgrades =
        addons.iter().filter(|addon| !addon.is_failed() && addon.set.intent.is_upgrade() && addon.set.writes());
    let noted = upgrades
        .map(|addon| &addon.set.intent)
        .filter(|it| reserve(Changes::default().pending(it.name(), Some(&pending_note(&it.entry)))));
    noted.map(|intent| intent.addon.id.clone()).collect()
}

async fn begin_one(locked: &Locked, addon: &mut Progress, labelled: &Labelled) {
    match open_entry(locked, addon, labelled).await {
        Ok(()) => addon.reached = Milestone::Begun,
        Err(error) => addon.fail(error),
    }
}

async fn open_entry(locked: &Locked, addon: &mut Progress, labelled: &Labelled) -> Result<(), Error> {
    let Progress { set, journal, unread_configuration, .. } = addon;
    let intent = &set.intent;
    let is_recorded_release = intent.entry.from.is_some() && !intent.is_upgrade();
    // Applying the installed release again gets no entry if it changes nothing.
    if is_recorded_release && !set.writes() && intent.entry.wait.is_none() && journal.head.open.is_none() {
        return Ok(());
    }
    let mut undo = Undo::default();
    // Two things are never undone: the rollback of an unfinished upgrade, and the last steps of a healthy one.
    if !intent.entry.is_undo() && intent.entry.phase != Phase::Healthy {
        undo = undo_of(&locked.cx, set).await?;
        undo.is_incomplete = intent.addon.pending.is_some() && journal.head.open.is_none();
    }
    if let Some(labelled) = labelled.get(intent.name()) {
        store_rebuilt_revision(locked, set, &undo, labelled.as_ref().map_err(Error::clone)?).await?;
    }
    journal.body.undo.extend(undo);
    note_pods(journal, set, unread_configuration, locked.cx.api.now());
    let by = if intent.entry.by.is_empty() { who(&locked.cx).await } else { intent.entry.by.clone() };
    let is_first = intent.entry.verb == Verb::Install && intent.entry.from.is_none() && !intent.entry.is_recheck;
    let is_takeover = is_first && replaces_objects(&journal.body.undo);
    let images = intent.work.release.images();
    let entry = JournalEntry { time: locked.cx.api.now(), by, images, is_takeover, ..intent.entry.clone() };
    // If this process dies after writing the record, nothing else tells which deletions it has put off.
    let may_be_in_use = set.deletions.iter().flatten().filter(|candidate| is_used_by_pods(&candidate.id));
    let postponed = may_be_in_use.map(Candidate::postponed).collect();
    journal.begin(entry, Work { postponed, ..intent.work.clone() });
    save(locked, journal).await?;
    if intent.entry.active_canary().is_some() && locked.cx.unsaved().remove(&journal.id).is_some() {
        let message = "its journal cannot be stored, and without that no later pass could end its canary";
        let hint = "Allow writing Secrets in kube-system, or set canary: none";
        return Err(Error::new(ErrorKind::Forbidden, message).with_hint(hint));
    }
    Ok(())
}

/// Notes which DaemonSets have pods, and which workloads will not restart for their new configuration. After the apply,
/// the objects no longer show either.
fn note_pods(
    Journal { head, body, .. }: &mut Journal,
    set: &ChangeSet,
    unread: &[(ObjectRef, Vec<ObjectRef>)],
    time: i64,
) {
    let workloads = set.changes.iter().filter_map(|one| Some((&one.object.id, one.pod_change?)));
    if set.intent.is_rollback() || set.intent.is_upgrade() && head.open.is_none() {
        body.had_pods.clear();
    }
    if !set.intent.is_rollback() {
        let at_risk = workloads.filter(|(_, pods)| pods.had_pods && pods.changes_template);
        body.had_pods.extend(at_risk.map(|(id, _)| id.clone()));
    }
    for (workload, configuration) in unread.iter().cloned() {
        body.unread.retain(|earlier| earlier.workload != workload);
        body.unread.push(UnreadChange { workload, configuration, time });
    }
}

/// Namespaces do not count, since many addons declare one that already exists.
fn replaces_objects(undo: &Undo) -> bool {
    undo.changed.iter().chain(&undo.deleted).any(|snapshot| snapshot.object.id.group_kind() != NAMESPACE)
}

/// What it would take to undo the change set.
async fn undo_of(cx: &Context, set: &ChangeSet) -> Result<Undo, Error> {
    let mut undo = Undo::default();
    for one in &set.changes {
        if one.exists == Some(false) {
            undo.created.insert(one.object.id.clone());
        }
        undo.changed.extend(one.before.as_deref().cloned());
    }
    let candidates: Vec<&Candidate> = set.deletions.iter().flatten().collect();
    for snapshot in each(cx.api.concurrency(), candidates, |it| before_deletion(cx, &it.id, &it.provenance)).await {
        undo.deleted.extend(snapshot?);
    }
    Ok(undo)
}

/// `None` if the object is gone, or no installer of the addon wrote it.
async fn before_deletion(cx: &Context, id: &ObjectRef, provenance: &Provenance) -> Result<Option<Snapshot>, Error> {
    let live = cx.read(id).await.map_err(|failure| Error::from(failure).on_object(id))?;
    match live {
        Some(live) if why_not_installed(id, &Metadata::of(&live)?, provenance).is_none() => {
            Ok(Snapshot::take(&live, None, None, false))
        }
        _ => Ok(None),
    }
}

/// By name, the addons that are upgraded from a release without a revision, and the objects that carry their label.
type Labelled = BTreeMap<String, Result<Vec<ObjectRef>, Error>>;

async fn labelled(cx: &Context, addons: &[Progress]) -> Labelled {
    let Ok(revisions) = cx.revisions().await else { return Labelled::new() };
    // If an upgrade has begun before, the objects are no longer the recorded release's.
    let lacks_revision = |addon: &&Progress| {
        let intent = &addon.set.intent;
        let is_untouched = intent.addon.pending.is_none() && addon.journal.head.open.is_none();
        !addon.is_failed() && intent.is_upgrade() && is_untouched && revisions.current(&intent.addon).is_none()
    };
    let names: Vec<_> = addons.iter().filter(lacks_revision).map(|addon| addon.set.intent.name()).collect();
    if names.is_empty() {
        return Labelled::new();
    }
    let found = match cx.discovery.labelled(&cx.api, ADDON_LABEL, &names).await {
        Ok((found, _)) => Ok(found),
        Err(failure) if failure.is_transient() || matches!(failure.class, Class::Cancelled | Class::LockLost) => {
            Err(failure.while_("listing the installed objects"))
        }
        // The listing only adds objects that the upgrade leaves alone, and a rollback does not need those.
        Err(_) => Ok(Vec::new()),
    };
    let of = |name: &str| match &found {
        Ok(found) => Ok(found.iter().filter(|(_, label)| label == name).map(|(id, _)| id.clone()).collect()),
        Err(error) => Err(error.clone()),
    };
    names.iter().map(|name| ((*name).to_owned(), of(name))).collect()
}

/// kOps stores no revisions. So this rebuilds one of the recorded release from the live objects, and stores it.
async fn store_rebuilt_revision(
    locked: &Locked,
    set: &ChangeSet,
    undo: &Undo,
    labelled: &[ObjectRef],
) -> Result<(), Error> {
    let cx = &locked.cx;
    let addon = &set.intent.addon;
    let unchanged = set.changes.iter().filter(|one| one.exists == Some(true) && one.before.is_none());
    let touched = undo.changed.iter().chain(&undo.deleted).filter(|snapshot| snapshot.was_installed);
    let objects = unchanged.map(|one| &one.object).chain(touched.map(|snapshot| &snapshot.object));
    let mut objects: BTreeMap<_, _> =
        objects.filter(|it| !undo.created.contains(&it.id)).map(|it| (it.id.key(), it.clone())).collect();
    let others: Vec<_> =
        labelled.iter().filter(|id| !objects.contains_key(&id.key()) && !undo.created.contains(id)).collect();
    let provenance = if others.is_empty() { Provenance::default() } else { inventory::provenance(cx, addon).await? };
    for snapshot in each(cx.api.concurrency(), others, |id| before_deletion(cx, id, &provenance)).await {
        objects.extend(snapshot?.map(|snapshot| (snapshot.object.id.key(), snapshot.object)));
    }
    let record = addon.record.clone().unwrap_or_default();
    let release =
        Release { record, objects: objects.into_values().collect(), is_reconstructed: true, ..Release::default() };
    match cx.revisions().await?.store(&locked.writer, addon, &release).await {
        Ok(()) => cx.forget_revisions(),
        Err(failure) if !shuts_out_secrets(&failure) => {
            return Err(failure.while_("storing a revision of the installed release"));
        }
        Err(_) => {}
    }
    Ok(())
}
