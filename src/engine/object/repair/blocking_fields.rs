//! Rule 5 of docs/repair.md: using dry runs to find the undeclared parts that make an object invalid.
//!
//! The server's error cannot be trusted to name them: it may name the field to keep, or just `spec`.

use std::collections::HashSet;

use serde_json::Value;

use super::halving::Halving;
use crate::cluster::Failure;
use crate::engine::object::dry_run::{DryRunResult, Validator};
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
/// and then puts back as many as the server accepts.
pub(crate) async fn find(
    server: &impl Validator,
    live: &Value,
    wanted: &Value,
    takeover: &Takeover<'_>,
    shape: &Shape,
) -> Result<Blockage, Failure> {
    let parts = undeclared(wanted, takeover.manifest(), shape);
    let verdict = server.validate(live, &without(wanted, &parts)).await?;
    let mut search = Search { server, live, wanted, takeover, shape, removed: parts.clone(), verdict };
    search.put_back(parts).await?;
    if search.verdict.is_err() {
        // Parts that are valid only together get a second chance.
        search.put_back(search.removed.clone()).await?;
    }
    let Search { removed, verdict, .. } = search;
    let theirs: Vec<_> = removed.iter().filter(|path| !takeover.may_be_leftover(path)).cloned().collect();
    Ok(match verdict {
        _ if !server.has_budget() => Blockage::GaveUp,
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
    let mut search = Halving::new(parts);
    while let Some(group) = search.next().filter(|_| server.has_budget()) {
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
    verdict: DryRunResult,
}

impl<V: Validator> Search<'_, V> {
    /// Puts back as many of `parts` as do no harm. Those that others added go first, so that they win if only one of
    /// two parts can stay.
    async fn put_back(&mut self, mut parts: Vec<Path>) -> Result<(), Failure> {
        parts.sort_by_key(|path| self.takeover.may_be_leftover(path));
        let mut groups = vec![parts];
        while let Some(mut group) = groups.pop().filter(|_| self.server.has_budget()) {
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
        Box::pin(self.put_back(inside.clone())).await?;
        // If nothing in it could stay, remove the empty part too, as a fresh install would not have it.
        let removed: HashSet<_> = self.removed.iter().collect();
        if inside.iter().all(|path| removed.contains(path) && self.takeover.may_be_leftover(path)) {
            self.try_swap(&inside, std::slice::from_ref(part)).await?;
        }
        Ok(())
    }

    /// Restores the parts in `back` and removes those in `out`, unless the server then has a new objection. Returns
    /// whether it did.
    async fn try_swap(&mut self, back: &[Path], out: &[Path]) -> Result<bool, Failure> {
        let back: HashSet<_> = back.iter().collect();
        let removed: Vec<_> = self.removed.iter().filter(|path| !back.contains(path)).chain(out).cloned().collect();
        let verdict = self.server.validate(self.live, &without(self.wanted, &removed)).await?;
        let harmless = is_no_worse(&verdict, &self.verdict);
        if harmless {
            (self.removed, self.verdict) = (removed, verdict);
        }
        Ok(harmless)
    }
}

/// Whether `new` has no objection that `old` lacks. The search cannot demand a valid object at every step, because its
/// starting point may be invalid too: a bound PersistentVolumeClaim cannot lose its `volumeName`.
fn is_no_worse(new: &DryRunResult, old: &DryRunResult) -> bool {
    let mut known = objections(old);
    objections(new).iter().all(|objection| {
        known.iter().position(|other| other == objection).map(|index| known.swap_remove(index)).is_some()
    })
}

/// What the server objects to. List indexes are left out, because they shift as items are removed and put back.
fn objections(verdict: &DryRunResult) -> Vec<String> {
    match verdict {
        Ok(_) => Vec::new(),
        Err(refusal) if refusal.causes.is_empty() => vec![refusal.message.clone()],
        Err(refusal) => {
            refusal.causes.iter().map(|cause| cause.field.replace(char::is_numeric, "") + &cause.reason).collect()
        }
    }
}
