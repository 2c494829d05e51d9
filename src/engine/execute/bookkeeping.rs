//! The writes that keep journals and notes up to date, and that need no release.

use std::collections::BTreeMap;

use super::give_back::give_back_after_crash;
use super::journal::{close, save, shuts_out_secrets, trim_revisions};
use super::pass::Pass;
use super::put_back;
use crate::channel::Record;
use crate::engine::machine::{Step, due};
use crate::engine::model::{AddonId, AddonState, Offer};
use crate::engine::survey::{Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::state::records::{self, Changes};
use crate::state::{Head, Note, Phase, Refused, failure_text};

/// Takes a step that writes only to the journal, and returns the journal's new head.
pub(crate) async fn run(pass: Pass<'_>, addon: &AddonState, step: &Step) -> Result<Head, Error> {
    let cx = &pass.locked.cx;
    let mut journal = journal::load(cx, &addon.id).await?;
    match step {
        Step::Recover => {
            Box::pin(give_back_after_crash(pass.locked, &journal.body.work)).await;
            let experiment = std::mem::take(&mut journal.body.experiment);
            // If another program has recorded a release since, the objects are that release's.
            if journal.body.experiment_from == addon.record {
                Box::pin(put_back::run(pass, addon, &experiment)).await?;
            }
            journal.head.recover(cx.api.now());
        }
        Step::Save(rollout) => journal.head.open = rollout.clone().into_entry(),
        Step::Close(phase) => {
            trim_revisions(pass.locked, addon).await?;
            if *phase == Phase::Landed {
                journal.body.strays.extend(std::mem::take(&mut journal.body.work.strays));
            }
            close(&mut journal, *phase, cx.api.now());
        }
        Step::SaveFollowUp(follow_up) => journal.head.follow_up.clone_from(follow_up),
        _ => {}
    }
    save(pass.locked, &mut journal).await?;
    Ok(journal.head)
}

/// The head of the addon's journal. A listing shows one even if the rest is damaged, so this empties such a journal.
pub(crate) async fn mend(locked: &Locked, addon: &AddonState) -> Result<Head, Error> {
    let mut journal = journal::load(&locked.cx, &addon.id).await?;
    if journal.head != addon.journal {
        save(locked, &mut journal).await?;
    }
    Ok(journal.head)
}

/// Keeps in the journal why `release` could not begin, for `status`. The same refusal is written only once.
pub(crate) async fn note_refusal(locked: &Locked, addon: &AddonState, release: &Record, error: &Error) {
    let cx = &locked.cx;
    let note = Note::new(release, Some(failure_text(error)));
    let is_of_the_call = matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Lock | ErrorKind::Unavailable);
    let is_known = addon.journal.refused.as_ref().is_some_and(|refused| refused.release == note);
    if is_of_the_call || is_known || cx.unsaved().contains_key(&addon.id) {
        return;
    }
    let Ok(mut journal) = journal::load(cx, &addon.id).await else { return };
    if journal.head.channel.is_empty() {
        journal.head.channel.clone_from(&release.channel);
    }
    journal.head.refused = Some(Refused { release: note, time: cx.api.now() });
    if let Err(failure) = journal.save(&locked.writer).await
        && !shuts_out_secrets(&failure)
    {
        cx.warn(format!("addon {}: {}", addon.id, failure.while_("noting its failure in the journal")));
    }
}

/// Updates the notes for which [`due::has_outdated_notes`] is true.
pub(crate) async fn update_notes(locked: &Locked, offers: &[&Offer]) {
    let mut by_namespace: BTreeMap<_, Changes> = BTreeMap::new();
    for offer in offers {
        let AddonId { namespace, name } = &offer.state.id;
        let changes = by_namespace.entry(namespace).or_default().listing(name, &due::listing(offer));
        if due::skip_has_ended(offer) {
            changes.skip(name, None);
        }
        if due::approval_has_ended(offer) {
            changes.approval(name, None);
        }
        if due::signer_has_changed(offer) {
            changes.signer(name, offer.signer().as_ref());
        }
    }
    for (namespace, changes) in by_namespace {
        if let Err(failure) = records::update(&locked.writer, namespace, |_| changes.clone()).await {
            let doing = format!("updating the notes of rollbacks, approvals and keys in {namespace}");
            locked.cx.warn(failure.while_(&doing).to_string());
        }
    }
}
