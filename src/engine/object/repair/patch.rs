//! Writing a repair, and taking it back.
//!
//! A repair arms the next apply, ours or kOps'. So it is made just before our apply, and undone if that fails.

use serde_json::Value;

use crate::cluster::{Call, Class, Failure, Write, Writer, optional};
use crate::engine::model::OwnersPatch;
use crate::engine::resolve::Locked;
use crate::identity::ObjectRef;
use crate::manifest::read_json;
use crate::ownership::{BOOKKEEPER, Path, Takeover, entries_of, have_same_owners, owners_patch, reverted, spelt};
use crate::text::printable;

const UNDO_ATTEMPTS: usize = 5;

/// The patch that takes `live` from the owners before `takeover` to those after it.
pub(crate) fn of(live: &Value, takeover: &Takeover<'_>, pinned: &[Path]) -> OwnersPatch {
    let kept: Vec<_> = pinned.iter().map(|path| spelt(path)).collect();
    let note = format!("the release drops {}, but the server does not allow removing it", kept.join(" and "));
    OwnersPatch {
        before: owners_patch(live, takeover.before()).to_string(),
        after: owners_patch(live, &takeover.after()).to_string(),
        repairs: takeover.repairs(),
        note: (!kept.is_empty()).then(|| printable(&note).into_owned()),
    }
}

/// Fails with a conflict if the object has changed since the repair was worked out.
pub(crate) async fn write(writer: &Writer, path: &str, repair: &OwnersPatch) -> Result<(), Failure> {
    let after = parsed(&repair.after);
    match writer.send(Write::merge_patch(path, &after, BOOKKEEPER)).await {
        // The write may have landed although its reply was lost.
        Err(failure) if failure.class == Class::Conflict || failure.is_transient() => {
            let now = writer.uninterruptible().api().object(Call::get(path).metadata_only()).await?;
            if have_same_owners(&now, &after) { Ok(()) } else { Err(failure) }
        }
        other => other,
    }
}

pub(crate) async fn undo(writer: &Writer, path: &str, repair: &OwnersPatch) -> Result<(), Failure> {
    let entries = |object: &Value| entries_of(object).unwrap_or_default();
    let (before, after) = (entries(&parsed(&repair.before)), entries(&parsed(&repair.after)));
    let mut outcome = Ok(());
    for _ in 0..UNDO_ATTEMPTS {
        let now = writer.api().object(Call::get(path).metadata_only()).await?;
        let patch = owners_patch(&now, &reverted(&entries(&now), &before, &after));
        outcome = writer.send(Write::merge_patch(path, &patch, BOOKKEEPER)).await;
        if !outcome.as_ref().is_err_and(|failure| failure.class == Class::Conflict) {
            break;
        }
    }
    outcome
}

/// Undoes a repair that a process wrote just before it died, if nothing has been applied since.
pub(crate) async fn disarm(
    Locked { cx, writer, .. }: &Locked,
    id: &ObjectRef,
    repair: &OwnersPatch,
) -> Result<(), Failure> {
    let Some(resource) = cx.discovery.resource(&cx.api, &id.api_version, &id.kind).await? else { return Ok(()) };
    let path = resource.path(id);
    let now = optional(cx.api.object(Call::get(&path).metadata_only()).await)?;
    if !now.is_some_and(|now| have_same_owners(&now, &parsed(&repair.after))) {
        return Ok(());
    }
    match undo(writer, &path, repair).await {
        // A webhook that stands in the way of this must not keep the addon from ever being finished.
        Err(failure) if matches!(failure.class, Class::WebhookDown(_) | Class::Denied(_) | Class::Forbidden) => {
            cx.warn(format!("{id}: its repair stays in place, and the next apply completes it: {}", failure.message));
            Ok(())
        }
        other => other,
    }
}

fn parsed(patch: &str) -> Value {
    read_json(patch.as_bytes()).unwrap_or_default()
}
