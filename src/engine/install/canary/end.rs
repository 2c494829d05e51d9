//! Ending a canary early, to make way for a hold, another release or a removal.

use crate::engine::install::pass::Pass;
use crate::engine::install::{intents, pipeline};
use crate::engine::model::{AddonState, Intent, Milestone};
use crate::error::Error;
use crate::report::Action;

/// Rolls back a canary that is still being tried. If its promotion or rollback has already begun, finishes that
/// instead. `addon` is updated to the resulting state.
pub(crate) async fn end_canary(pass: Pass<'_>, addon: &mut AddonState) -> Result<(), Error> {
    let cx = &pass.locked.cx;
    let intent = match addon.journal.open.as_ref().and_then(|entry| entry.trying()) {
        Some(_) => intents::withdrawal(cx, addon).await?,
        None => intents::resume(cx, addon).await?,
    };
    end_canary_by(pass, addon, intent).await
}

/// As [`end_canary`], but the caller chooses the `intent` that ends it.
pub(crate) async fn end_canary_by(pass: Pass<'_>, addon: &mut AddonState, intent: Intent) -> Result<(), Error> {
    let cx = &pass.locked.cx;
    for progress in Box::pin(pipeline::run(pass, vec![intent], &[])).await.0 {
        if let Some(error) = progress.error {
            let hint = format!("This kept its canary from ending. {}", error.hint().unwrap_or_default());
            return Err(error.with_hint(hint.trim_end_matches([' ', '.'])));
        }
        for object in progress.report().objects.into_iter().filter(|object| object.action == Action::Skipped) {
            cx.warn(format!("addon {}: spared {}: {}", addon.id, object.object, object.note.unwrap_or_default()));
        }
        let intent = &progress.set.intent;
        if progress.reached == Milestone::Recorded {
            addon.record = Some(intent.entry.to.clone());
            addon.skip = intent.entry.skip_to_record().cloned();
            addon.pending = None;
        }
        addon.journal = progress.journal.head;
        if intent.is_rollback() {
            cx.warn(format!("addon {}: its canary was interrupted, and has been taken back", addon.id));
        }
    }
    Ok(())
}
