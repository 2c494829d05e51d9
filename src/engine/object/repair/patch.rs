//! Writing a repair, and taking it back.
//!
//! A repair arms the next apply, ours or kOps'. So it is made just before our apply, and undone if that fails.

use serde_json::Value;

use crate::cluster::{Call, Class, Failure, Write, Writer};
use crate::engine::model::OwnersPatch;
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

fn parsed(patch: &str) -> Value {
    read_json(patch.as_bytes()).unwrap_or_default()
}
