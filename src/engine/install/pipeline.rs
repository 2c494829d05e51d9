//! Taking releases from their dry run to their record.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{Purpose, change_sets};
use super::{apply, nodes, pki};
use crate::cluster::{Class, Failure, each};
use crate::engine::model::{ApplyOptions, ChangeSet, Context, Intent, Phase, Progress, Survey};
use crate::engine::observe::wait::until_healthy;
use crate::engine::prune::{Data, OtherAddons, Pruner};
use crate::engine::resolve::Locked;
use crate::error::Error;
use crate::report::Event;
use crate::state::Note;
use crate::state::records::Changes;

/// What every step of one pass needs.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub locked: &'a Locked,
    pub survey: &'a Survey,
    pub options: &'a ApplyOptions,
}

/// Installs `intents` together, and makes the PKI of the addons in `pki_due` on the way.
pub(super) async fn run(pass: Pass<'_>, intents: Vec<Intent>, pki_due: &[String]) -> (Vec<Progress>, pki::ByAddon) {
    let Pass { locked: locked @ Locked { cx, writer, .. }, survey, options } = pass;
    intents.iter().for_each(|intent| cx.emit(Event::AddonStarted { addon: intent.name() }));
    let wants_revisions = !intents.is_empty();
    let (sets, ()) = tokio::join!(change_sets(cx, intents, options, Purpose::Apply), async {
        // They are fetched early, beside other requests. Whoever needs them meets any failure again.
        if wants_revisions {
            _ = cx.revisions().await;
        }
    });
    let mut addons: Vec<_> = sets.into_iter().map(Progress::new).collect();
    begin(locked, &mut addons).await;
    let pruner =
        Pruner { cx, writer: Some(writer), others: OtherAddons::around(survey, &addons, options.verify_hashes) };
    let made = apply::run(locked, &pruner, &mut addons, pki_due).await;

    let applied: Vec<_> = addons.iter_mut().filter(|addon| !addon.is_failed()).collect();
    // Each wait has its own timeout, so none may queue behind another.
    let limit = if options.wait.is_some() { applied.len() } else { cx.api.concurrency() };
    let landing: Vec<_> = applied.iter().filter(|_| options.wait.is_none()).map(|addon| addon.set.clone()).collect();
    each(limit, applied, |addon| conclude(pass, &pruner, addon, &landing)).await;
    record(locked, addons.iter_mut().collect()).await;
    (addons, made)
}

/// Plans `intents` and judges their deletions, and writes nothing.
pub(crate) async fn preview(
    cx: &Context,
    intents: Vec<Intent>,
    survey: &Survey,
    options: &ApplyOptions,
) -> Vec<Progress> {
    let mut addons: Vec<_> =
        change_sets(cx, intents, options, Purpose::Show).await.into_iter().map(Progress::new).collect();
    addons.iter_mut().for_each(|addon| apply::give_up(cx, addon));
    let pruner = Pruner { cx, writer: None, others: OtherAddons::around(survey, &addons, options.verify_hashes) };
    for addon in &mut addons {
        if !addon.is_failed()
            && let Err(error) = pruner.prune(addon, Data::Delete).await
        {
            addon.fail(error);
        }
    }
    addons
}

/// Notes each upgrade before its first write. If it never ends and the channel goes back to the recorded release,
/// that note is all that tells that the objects are not the recorded release's.
async fn begin(locked: &Locked, addons: &mut [Progress]) {
    let needs_note = |addon: &&mut Progress| {
        let Intent { addon: state, release, .. } = &addon.set.intent;
        let writes = addon.set.may_delete() || !addon.set.changes.iter().all(|change| change.is_idle());
        let is_noted = state.pending.as_ref().is_some_and(|note| note.names(&release.record));
        !addon.is_failed() && addon.set.intent.is_upgrade() && writes && !is_noted
    };
    let note = |changes: &mut Changes, intent: &Intent| {
        let (name, record) = (intent.name(), &intent.release.record);
        match intent.rollback {
            Some(_) => changes.pending(name, Some(&Note::of_rollback(record))),
            None => changes.pending(name, Some(&Note::new(record, None))).skip(name, None),
        };
    };
    let upgrades = addons.iter_mut().filter(needs_note).collect();
    for (addon, written) in annotate(locked, upgrades, note).await {
        match written {
            // The release may be what mends a webhook.
            Ok(()) | Err(Failure { class: Class::WebhookDown(_) | Class::Denied(_), .. }) => {}
            Err(failure) => addon.fail(failure.while_("noting that the upgrade begins")),
        }
    }
    addons.iter_mut().filter(|addon| !addon.is_failed()).for_each(|addon| addon.phase = Phase::Begun);
}

async fn conclude(pass: Pass<'_>, pruner: &Pruner<'_>, addon: &mut Progress, landing: &[Arc<ChangeSet>]) {
    let Pass { locked, survey, options } = pass;
    let set = addon.set.clone();
    let steps = async {
        // The old pods may hold a port that the new ones need, so not all pruning can wait.
        pruner.prune(addon, Data::LeaveForLater).await?;
        if let Some(timeout) = options.wait {
            let objects: Vec<_> = set.intent.release.ids().cloned().collect();
            Box::pin(until_healthy(&locked.cx, set.intent.name(), &objects, timeout)).await?;
        }
        let others = OtherAddons::for_data(survey, addon, landing, options.verify_hashes);
        Pruner { others, ..*pruner }.prune(addon, Data::Delete).await?;
        if let Some(scope) = set.nodes {
            nodes::mark_for_update(&locked.writer, scope).await?;
        }
        store_revision(locked, &set.intent).await
    };
    match steps.await {
        Err(error) => addon.fail(error),
        // One slow rollout must not keep the others' records back.
        Ok(()) if options.wait.is_some() => record(locked, vec![addon]).await,
        Ok(()) => {}
    }
}

async fn store_revision(Locked { cx, writer, .. }: &Locked, intent: &Intent) -> Result<(), Error> {
    if intent.rollback.is_some() {
        return Ok(());
    }
    match async { cx.revisions().await?.store(writer, &intent.addon, &intent.release).await }.await {
        // A quota, a missing permission or a webhook on Secrets must not keep the addon due for ever.
        Err(Failure { class: Class::Forbidden | Class::WebhookDown(_) | Class::Denied(_), message, .. }) => {
            let name = intent.name();
            cx.warn(format!(
                "addon {name}: no revision was stored, so there will be no rolling back to this release: {message}"
            ));
            Ok(())
        }
        other => other.map_err(|failure| failure.while_("storing the revision")),
    }
}

async fn record(locked: &Locked, mut addons: Vec<&mut Progress>) {
    addons.retain(|addon| addon.phase == Phase::Begun && !addon.is_failed());
    let change = |changes: &mut Changes, intent: &Intent| {
        let skip = intent.rollback.as_ref().map(|rollback| &rollback.skip);
        changes.record(intent.name(), Some(&intent.release.record)).skip(intent.name(), skip);
    };
    for (addon, written) in annotate(locked, addons, change).await {
        let doing = format!("writing the record in {}", addon.set.intent.addon.id.namespace);
        match written {
            Ok(()) => addon.phase = Phase::Recorded,
            Err(failure) => addon.fail(failure.while_(&doing)),
        }
    }
}

/// Makes `change` for each addon, in one write to each Namespace.
async fn annotate<'p>(
    locked: &Locked,
    addons: Vec<&'p mut Progress>,
    change: impl Fn(&mut Changes, &Intent),
) -> Vec<(&'p mut Progress, Result<(), Failure>)> {
    let mut by_namespace: BTreeMap<String, (Changes, Vec<_>)> = BTreeMap::new();
    for addon in addons {
        let (changes, members) = by_namespace.entry(addon.set.intent.addon.id.namespace.clone()).or_default();
        change(changes, &addon.set.intent);
        members.push(addon);
    }
    let mut outcomes = Vec::new();
    for (namespace, (changes, members)) in by_namespace {
        let written = changes.write(&locked.writer, &namespace).await;
        outcomes.extend(members.into_iter().map(|addon| (addon, written.clone())));
    }
    outcomes
}
