//! Taking intents from their dry run to their record, or to the wait for their health.

use std::collections::HashSet;
use std::sync::Arc;

use super::begin::by_namespace;
use super::bookkeeping::{close, recheck_if_lock_lost, result_of, save, shuts_out_secrets, trim_revisions};
use super::restore::{restore_objects, restore_owners};
use super::{Pass, apply, begin, nodes, pki, pods};
use crate::cluster::{Class, each};
use crate::engine::machine::{StepResult, rollout};
use crate::engine::model::{
    AddonState, ApplyOptions, ChangeSet, Context, DeleteResult, Deletion, Intent, Milestone, Progress, PruneScope,
    Survey,
};
use crate::engine::observe::recorded;
use crate::engine::plan::{Purpose, change_sets};
use crate::engine::prune::{OtherAddons, Pruner};
use crate::engine::rules::configuration;
use crate::engine::survey::{self, Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::state::records::{self, Changes};
use crate::state::{FollowUp, Journal, JournalEntry, Note, Phase, Verb};

/// Carries out `intents` together, and makes the PKI of the addons in `pki_due` on the way.
pub(crate) async fn run(pass: Pass<'_>, intents: Vec<Intent>, pki_due: &[String]) -> (Vec<Progress>, pki::ByAddon) {
    let Pass { locked: locked @ Locked { cx, writer, .. }, survey, options } = pass;
    let began = cx.api.now();
    let states: Vec<_> = intents.iter().map(|intent| intent.addon.clone()).collect();
    let journals = each(cx.api.concurrency(), &states, |addon| journal::load_whole(cx, addon));
    // Every new journal entry names the user. Asking for the name now saves a round trip later.
    let needs_user =
        intents.iter().any(|intent| intent.entry.by.is_empty() && intent.entry.from.as_ref() != Some(&intent.entry.to));
    let user = async { if needs_user { cx.user().await } else { None } };
    let (sets, journals, _) = tokio::join!(change_sets(cx, intents, survey, options, Purpose::Apply), journals, user);
    let mut addons: Vec<_> = sets.into_iter().map(Progress::new).collect();
    for (addon, journal) in addons.iter_mut().zip(journals) {
        addon.unread_configuration = configuration::unread(&addon.set);
        match journal {
            Ok(journal) => addon.journal = journal,
            Err(error) => addon.error = Some(error),
        }
        if let Err(error) = check_still_signed(cx, &addon.set.intent, &addon.journal) {
            addon.fail(error);
        }
    }
    Box::pin(begin::run(locked, &mut addons)).await;

    for addon in addons.iter_mut().filter(|addon| addon.reached == Milestone::Begun && !addon.is_failed()) {
        Box::pin(restore_taken_over(pass, addon)).await;
    }

    let going_ahead = addons.iter().filter(|addon| !addon.is_failed()).map(|addon| addon.set.clone()).collect();
    let pruner =
        Pruner { cx, writer: Some(writer), others: OtherAddons::around(survey, going_ahead, options.verify_hashes) };
    let made = apply::run(locked, &pruner, &mut addons, pki_due).await;
    for addon in addons.iter().filter(|addon| addon.reached == Milestone::Begun) {
        Box::pin(restore_owners(locked, addon)).await;
    }

    let applied: Vec<_> = addons.iter_mut().filter(|addon| !addon.is_failed()).collect();
    let landing: Vec<_> = applied.iter().filter(|addon| addon.may_finish()).map(|addon| addon.set.clone()).collect();
    // An addon that still waits for its health may be rolled back. So data that its old release declares is kept.
    let last_pruner = Pruner { others: OtherAddons::around(survey, landing, options.verify_hashes), ..pruner };
    each(cx.api.concurrency(), applied, |addon| finish(locked, &pruner, &last_pruner, addon)).await;
    record(locked, &mut addons).await;
    each(cx.api.concurrency(), addons.iter_mut(), |addon| conclude(pass, addon, began)).await;
    (addons, made)
}

/// Refuses an unsigned release after a signed one. The survey does that too, but only if the key is stored. It is not
/// if the signed release is unfinished, or if channels 0.1.1 installed it.
fn check_still_signed(cx: &Context, intent: &Intent, journal: &Journal) -> Result<(), Error> {
    let entry = &intent.entry;
    let last = journal.entries().rfind(|it| it.verb == Verb::Install && it.phase != Phase::Superseded);
    let is_after_signed = last.is_some_and(|last| last.signed_by.is_some() && !last.to.same_manifest(&entry.to));
    let is_unsigned = entry.verb == Verb::Install && entry.signed_by.is_none() && !entry.to.channel.is_empty();
    if is_unsigned && is_after_signed && !intent.entry.is_recheck && !cx.sources.allows_unsigned {
        let error = Error::new(ErrorKind::Signature, "its last release was signed, and no key is given for this one");
        return Err(error.with_hint(survey::SIGNED_HINT));
    }
    Ok(())
}

/// Plans `intents` and judges their deletions, and writes nothing.
pub(crate) async fn preview(
    cx: &Context,
    intents: Vec<Intent>,
    survey: &Survey,
    options: &ApplyOptions,
) -> Vec<Progress> {
    let mut addons: Vec<_> =
        change_sets(cx, intents, survey, options, Purpose::Show).await.into_iter().map(Progress::new).collect();
    addons.iter_mut().for_each(|addon| apply::give_up(cx, addon));
    let going_ahead: Vec<Arc<ChangeSet>> =
        addons.iter().filter(|addon| !addon.is_failed()).map(|addon| addon.set.clone()).collect();
    let pruner = Pruner { cx, writer: None, others: OtherAddons::around(survey, going_ahead, options.verify_hashes) };
    for addon in &mut addons {
        if !addon.is_failed()
            && let Err(error) = pruner.prune(addon, PruneScope::Everything).await
        {
            addon.fail(error);
        }
    }
    addons
}

/// An earlier, unfinished release may have changed an object that somebody else had made. If this release does not
/// declare that object, it gets its old values back and is not pruned.
async fn restore_taken_over(pass: Pass<'_>, addon: &mut Progress) {
    let set = addon.set.clone();
    let undo = addon.journal.body.undo.taken_over(&set.intent.work.release);
    if let Err(error) = restore_objects(pass, &set.intent.addon, &undo).await {
        return addon.fail(error);
    }
    let keys = undo.changed_keys();
    for deletion in addon.deletions.iter_mut().flatten().filter(|it| keys.contains(&it.candidate.id.key())) {
        deletion.result =
            Some(DeleteResult::Spared("not deleted: it was there before an unfinished release took it over".into()));
    }
    addon.journal.take_from_inventory(undo.changed.iter().map(|snapshot| &snapshot.object.id));
}

/// All that comes between an addon's last apply and its wait or its record.
async fn finish(locked: &Locked, pruner: &Pruner<'_>, last_pruner: &Pruner<'_>, addon: &mut Progress) {
    let set = addon.set.clone();
    let steps = async {
        let entry = &set.intent.entry;
        for (workload, read) in &addon.unread_configuration {
            locked.cx.warn(format!("{workload}: {}", configuration::advice(set.intent.name(), read)));
        }
        if let Some(canary) = addon.journal.head.open.as_mut().and_then(|entry| entry.canary.as_mut()) {
            // Nothing is pruned before the canary has passed.
            if entry.active_canary().is_some() {
                if Box::pin(pods::start_canary(locked, canary)).await? {
                    addon.reached = Milestone::CanaryStarted;
                }
                return Ok(());
            }
            if entry.verb == Verb::Rollback {
                Box::pin(pods::restore_old_pods(locked, canary)).await?;
            }
            rollout::update(&mut addon.journal.head, StepResult::CanaryEnded, locked.cx.api.now());
        }
        Box::pin(pods::delete_stuck(locked, &set)).await?;
        if !addon.may_finish() {
            // The old pods may hold a port that the new ones need, so not all pruning can wait.
            return pruner.prune(addon, PruneScope::NeitherDataNorWhatPodsUse).await;
        }
        pruner.prune(addon, PruneScope::NoData).await?;
        addon.reached = Milestone::Finishing;
        last_pruner.prune(addon, PruneScope::Everything).await?;
        if let Some(scope) = set.nodes {
            // Addons finish side by side, and all but the first would mark the same Nodes again.
            let _one_at_a_time = locked.marking.lock().await;
            let marked = nodes::mark_for_update(&locked.writer, scope).await?;
            nodes::warn_afterwards(&locked.cx, set.intent.name(), scope, &marked);
        }
        store_revision(locked, &set.intent).await
    };
    if let Err(error) = steps.await {
        addon.fail(error);
    }
}

async fn store_revision(Locked { cx, writer, .. }: &Locked, intent: &Intent) -> Result<(), Error> {
    let (state, release) = match &intent.work.revision {
        // It takes the place of the revision that it was made from.
        Some(patched) => (&AddonState { record: Some(patched.record.clone()), ..intent.addon.clone() }, patched),
        None if intent.is_rollback() || intent.entry.is_recheck => return Ok(()),
        None => (&intent.addon, &intent.work.release),
    };
    match async { cx.revisions().await?.store(writer, state, release).await }.await {
        Err(failure) if shuts_out_secrets(&failure) => {
            let (name, why) = (intent.name(), failure.message);
            cx.warn(format!(
                "addon {name}: no revision was stored, so there will be no rolling back to this release: {why}"
            ));
            Ok(())
        }
        other => other.map_err(|failure| failure.while_("storing the revision")),
    }
}

/// Writes the records, in one write to each Namespace.
async fn record(locked: &Locked, addons: &mut [Progress]) {
    let finishing = addons.iter_mut().filter(|addon| addon.reached == Milestone::Finishing && !addon.is_failed());
    for (namespace, members) in by_namespace(finishing) {
        let mut changes = Changes::default();
        for intent in members.iter().map(|addon| &addon.set.intent) {
            let skip = intent.entry.skip_to_record();
            changes.record(intent.name(), intent.entry.record()).skip(intent.name(), skip);
            // Only a new release changes the key. An entry that channels 0.1.1 wrote has only the key's digest.
            let knows_its_key = intent.entry.signed_by.is_some() == intent.work.signer.is_some();
            if intent.entry.verb == Verb::Install && !intent.entry.is_reapply() && knows_its_key {
                changes.signer(intent.name(), intent.work.signer.as_ref());
            }
            // An approval is used up once its release has landed or has been rolled back.
            let is_spent = |approval: &Note| {
                approval.names(&intent.entry.to) && !intent.entry.is_recheck
                    || skip.is_some_and(|it| it.names(&approval.release()))
            };
            if intent.addon.approval.as_ref().is_some_and(is_spent) {
                changes.approval(intent.name(), None);
            }
        }
        let written = records::update(&locked.writer, &namespace, |annotations| changes.to_fit(annotations)).await;
        for addon in members {
            match &written {
                Ok(()) => addon.reached = Milestone::Recorded,
                Err(failure) => addon.fail(failure.clone().while_(&format!("writing the record in {namespace}"))),
            }
        }
    }
}

/// Writes to the journal how far the addon has come. `began` is the time at which the pass first read its objects.
async fn conclude(pass: Pass<'_>, addon: &mut Progress, began: i64) {
    let locked = pass.locked;
    let set = addon.set.clone();
    if addon.reached == Milestone::Planned {
        return;
    }
    let outcome = Box::pin(advance(pass, addon, began)).await;
    if let Some(error) = outcome.as_ref().err().or(addon.error.as_ref()) {
        Box::pin(recheck_if_lock_lost(locked, &set.intent.addon.id, error)).await;
    }
    match outcome {
        // The record is written, which is what counts, and the next pass sees that.
        Err(error) if addon.reached == Milestone::Recorded => {
            locked.cx.warn(format!("addon {}: {error}", set.intent.name()))
        }
        Err(error) => addon.fail(error),
        Ok(()) => {}
    }
}

async fn advance(Pass { locked, options, .. }: Pass<'_>, addon: &mut Progress, began: i64) -> Result<(), Error> {
    let now = locked.cx.api.now();
    let recorded = addon.addon_now();
    let may_land_late = addon.refused().any(|(_, refusal)| refusal.class() == Some(&Class::Unreachable));
    let Progress { set, reached, deletions, error, journal, .. } = addon;
    let intent = &set.intent;
    let head_before = journal.head.clone();
    let deleted = deletions.iter().flatten().filter(|deletion| deletion.is_deleted());
    let deleted: Vec<_> = deleted.map(|deletion| deletion.candidate.id.clone()).collect();
    journal.take_from_inventory(deleted.iter());
    journal.head.is_writing = false;
    match (*reached, error.as_ref()) {
        (Milestone::Recorded, _) => {
            trim_revisions(locked, &recorded).await?;
            // What the release only took over, or never got to create, is not the addon's.
            let foreign = intent.work.restored.iter().filter(|snapshot| !snapshot.was_installed);
            journal.take_from_inventory(foreign.map(|snapshot| &snapshot.object.id));
            if intent.entry.is_undo() {
                let spared: HashSet<_> = deletions.iter().flatten().map(|it| it.candidate.id.key()).collect();
                journal.take_from_inventory(intent.work.strays.iter().filter(|id| !spared.contains(&id.key())));
            }
            journal.body.strays.extend(deleted.into_iter().chain(intent.work.strays.iter().cloned()));
            journal.head.checked(began);
            journal.body.work.postponed = deletions.iter().flatten().filter_map(Deletion::postponed).collect();
            close(journal, Phase::Landed, now);
            if head_before.open.as_ref().is_some_and(JournalEntry::is_watched) {
                end_watch_if_healthy(&locked.cx, journal, options).await;
            }
        }
        (Milestone::CanaryStarted, _) => rollout::update(&mut journal.head, StepResult::CanaryStarted, now),
        (_, None) => rollout::update(&mut journal.head, StepResult::Applied, now),
        (_, Some(error)) => {
            rollout::update(&mut journal.head, result_of(error, *reached == Milestone::Begun), now);
            if may_land_late && journal.head.open.is_some() {
                journal.head.schedule_recheck(now);
            }
        }
    }
    if journal.head == head_before { Ok(()) } else { save(locked, journal).await }
}

/// If the release already works, ending its watch now saves the next pass from taking the lock only for that.
async fn end_watch_if_healthy(cx: &Context, journal: &mut Journal, options: &ApplyOptions) {
    if let Some(follow_up @ FollowUp { watch: Some(watch), .. }) = &journal.head.follow_up
        && let Ok((watch, None)) = Box::pin(recorded::look(cx, &journal.body, watch, options.settle)).await
    {
        journal.head.follow_up = follow_up.with_watch(watch);
    }
}
