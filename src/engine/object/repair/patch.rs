//! Writing a repair, and taking it back.
//!
//! A repair arms the next apply, ours or kOps'. So it is made just before our apply, and undone if that fails.

use serde_json::{Value, json};

use crate::cluster::{Api, Call, Class, Failure};
use crate::manifest::read_json;
use crate::ownership::{BOOKKEEPER, Entry, Path, Repair, Takeover, entries_of, reverted, spelt};
use crate::text::printable;

const UNDO_ATTEMPTS: usize = 5;

/// The two states are kept as JSON text, which is far smaller than field sets are: a pass may hold thousands.
#[derive(Clone, Debug)]
pub(crate) struct OwnersPatch {
    before: String,
    after: String,
    pub repairs: Vec<Repair>,
    pub note: Option<String>,
}

impl OwnersPatch {
    pub fn new(live: &Value, takeover: &Takeover<'_>, pinned: &[Path]) -> Self {
        let kept: Vec<_> = pinned.iter().map(|path| spelt(path)).collect();
        let note = format!("the release drops {}, but the server does not allow removing it", kept.join(" and "));
        Self {
            before: patch(live, takeover.before()).to_string(),
            after: patch(live, &takeover.after()).to_string(),
            repairs: takeover.repairs(),
            note: (!kept.is_empty()).then(|| printable(&note).into_owned()),
        }
    }

    /// Fails with a conflict if the object has changed since the repair was worked out.
    pub async fn make(&self, api: &Api, path: &str) -> Result<(), Failure> {
        let after = parsed(&self.after);
        match api.send(Call::merge_patch(path, &after, BOOKKEEPER).metadata_only()).await {
            // The write may have landed although its reply was lost.
            Err(failure) if failure.class == Class::Conflict || failure.is_transient() => {
                let now = api.uninterruptible().object(Call::get(path).metadata_only()).await?;
                let landed = ownership(&now) == ownership(&after);
                if landed { Ok(()) } else { Err(failure) }
            }
            other => other.map(drop),
        }
    }

    pub async fn undo(&self, api: &Api, path: &str) -> Result<(), Failure> {
        let entries = |object: &Value| entries_of(object).unwrap_or_default();
        let (before, after) = (entries(&parsed(&self.before)), entries(&parsed(&self.after)));
        let mut outcome = Ok(());
        for _ in 0..UNDO_ATTEMPTS {
            let now = api.object(Call::get(path).metadata_only()).await?;
            let patch = patch(&now, &reverted(&entries(&now), &before, &after));
            outcome = api.send(Call::merge_patch(path, &patch, BOOKKEEPER).metadata_only()).await.map(drop);
            if !outcome.as_ref().is_err_and(|failure| failure.class == Class::Conflict) {
                break;
            }
        }
        outcome
    }
}

/// Sets managedFields, on condition that the object is still as `seen`.
fn patch(seen: &Value, entries: &[Entry]) -> Value {
    let entries: Vec<_> = entries.iter().map(Entry::to_json).collect();
    json!({"metadata": {"resourceVersion": seen["metadata"]["resourceVersion"], "managedFields": entries}})
}

fn parsed(patch: &str) -> Value {
    read_json(patch.as_bytes()).unwrap_or_default()
}

/// The entries that a repair may touch, in a form that compares.
fn ownership(object: &Value) -> Vec<(String, String, String)> {
    let entries = entries_of(object).into_iter().flatten().filter(|entry| entry.subresource.is_empty());
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.manager, entry.api_version, entry.fields.to_json().to_string())).collect();
    entries.sort();
    entries
}
