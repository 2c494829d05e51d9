//! Rule 5 of docs/repair.md: using dry runs to find the undeclared parts that make an object invalid.
//!
//! The server's error cannot be trusted to name them: it may name the field to keep, or just `spec`.

use std::collections::HashSet;

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::dry_run::{Bisection, DryRunResult, Validator};
use crate::ownership::{Path, Shape, Takeover, lookup, undeclared, without};

pub(crate) enum Blockage {
    /// Without these parts the object is valid, and becomes this.
    Removable(Vec<Path>, Value),
    /// It would be valid only without these parts, which others added.
    InTheWay(Vec<Path>),
    /// No removal helps: the server refuses the change itself, with this error.
    ChangeRefused(Failure),
    /// The budget of dry runs for this object is used up.
    GaveUp,
}

/// Finds out why `wanted`, the object that an apply would make of `live`, is invalid. It removes all undeclared parts,
/// and then restores as many as the server accepts.
pub(crate) async fn find(
    server: &impl Validator,
    live: &Value,
    wanted: &Value,
    takeover: &Takeover<'_>,
    shape: &Shape,
) -> Result<Blockage, Failure> {
    let parts = undeclared(wanted, takeover.manifest(), shape);
    let result = server.validate(live, &without(wanted, &parts)).await?;
    let mut search = Search { server, live, wanted, takeover, shape, removed: parts.clone(), result };
    search.restore_parts(parts).await?;
    if search.result.is_err() {
        // Parts that are valid only together get a second chance.
        search.restore_parts(search.removed.clone()).await?;
    }
    if !server.has_budget() {
        return Ok(Blockage::GaveUp);
    }
    let Search { removed, result, .. } = search;
    let theirs: Vec<_> = removed.iter().filter(|path| !takeover.may_be_leftover(path)).cloned().collect();
    Ok(match result {
        Err(refusal) => Blockage::ChangeRefused(refusal),
        Ok(result) if theirs.is_empty() => Blockage::Removable(removed, result),
        Ok(_) => Blockage::InTheWay(theirs),
    })
}

/// Returns the `parts` that cannot be removed from `base`: the server refuses, with an error for which `counts` is
/// true.
pub(crate) async fn unremovable(
    server: &impl Validator,
    live: &Value,
    base: &Value,
    parts: Vec<Path>,
    counts: fn(&Failure) -> bool,
) -> Result<Vec<Path>, Failure> {
    let mut search = Bisection::new(parts);
    while server.has_budget()
        && let Some(group) = search.next()
    {
        if server.validate(live, &without(base, &group)).await?.is_err_and(|refusal| counts(&refusal)) {
            search.narrow(group);
        }
    }
    Ok(search.found)
}

struct Search<'a, V> {
    server: &'a V,
    live: &'a Value,
    wanted: &'a Value,
    takeover: &'a Takeover<'a>,
    shape: &'a Shape,
    removed: Vec<Path>,
    /// The server's answer to `wanted` without the `removed` parts.
    result: DryRunResult,
}

impl<V: Validator> Search<'_, V> {
    /// Restores as many of `parts` as do no harm. Those that others added go first, so that they win if only one of
    /// two parts can stay.
    async fn restore_parts(&mut self, mut parts: Vec<Path>) -> Result<(), Failure> {
        parts.sort_by_key(|path| self.takeover.may_be_leftover(path));
        let mut groups = vec![parts];
        while self.server.has_budget()
            && let Some(mut group) = groups.pop()
        {
            if group.is_empty() || self.try_swap(&group, &[]).await? {
                continue;
            }
            match &group[..] {
                [part] => self.look_inside(part).await?,
                _ => groups.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(())
    }

    /// If `part` is accepted when empty, the fault lies in its contents. Searches those, so that the harmless ones can
    /// stay.
    async fn look_inside(&mut self, part: &Path) -> Result<(), Failure> {
        let inside = lookup(self.wanted, part).map(|value| self.shape.parts(part, value)).unwrap_or_default();
        let inside: Vec<_> = inside.into_iter().map(|(path, _)| path).collect();
        if inside.is_empty() || !self.try_swap(std::slice::from_ref(part), &inside).await? {
            return Ok(());
        }
        Box::pin(self.restore_parts(inside.clone())).await?;
        // If nothing in it could stay, remove the empty part too, as a fresh install would not have it.
        let removed: HashSet<_> = self.removed.iter().collect();
        if inside.iter().all(|path| removed.contains(path) && self.takeover.may_be_leftover(path)) {
            self.try_swap(&inside, std::slice::from_ref(part)).await?;
        }
        Ok(())
    }

    /// Restores the parts in `restore` and removes those in `remove`, unless the server then has a new objection.
    /// Returns whether it did.
    async fn try_swap(&mut self, restore: &[Path], remove: &[Path]) -> Result<bool, Failure> {
        let restore: HashSet<_> = restore.iter().collect();
        let removed: Vec<_> =
            self.removed.iter().filter(|path| !restore.contains(path)).chain(remove).cloned().collect();
        let result = self.server.validate(self.live, &without(self.wanted, &removed)).await?;
        let harmless = is_no_worse(&result, &self.result);
        if harmless {
            (self.removed, self.result) = (removed, result);
        }
        Ok(harmless)
    }
}

/// Whether `new` has no objection that `old` lacks. The search cannot demand a valid object at every step, because its
/// starting point may be invalid too: a bound PersistentVolumeClaim cannot lose its `volumeName`.
fn is_no_worse(new: &DryRunResult, old: &DryRunResult) -> bool {
    let mut known = objections(old);
    for objection in objections(new) {
        let Some(index) = known.iter().position(|other| *other == objection) else { return false };
        known.swap_remove(index);
    }
    true
}

/// What the server objects to. List indexes are left out, because they shift as items are removed and restored.
fn objections(result: &DryRunResult) -> Vec<String> {
    match result {
        Ok(_) => Vec::new(),
        Err(refusal) if refusal.causes.is_empty() => vec![refusal.message.clone()],
        Err(refusal) => {
            refusal.causes.iter().map(|cause| cause.field.replace(char::is_numeric, "") + &cause.reason).collect()
        }
    }
}
