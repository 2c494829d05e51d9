//! Repairs for Services. Unlike with any other kind, the server keeps the old values of some fields that an update
//! omits.

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::dry_run::DryRun;
use crate::engine::rules::kinds::{SERVICE, is_allocated};
use crate::ownership::{Indexed, Path, Shape, Takeover, lookup, merged, only, undeclared};

/// The fields that the release drops but the server has kept in `result`, with a value that a fresh install would not
/// have.
pub(crate) async fn carried_over(
    dry_run: &DryRun<'_>,
    live: &Value,
    takeover: &Takeover<'_>,
    result: &Value,
) -> Result<Vec<Path>, Failure> {
    if dry_run.id.group_kind() != SERVICE {
        return Ok(Vec::new());
    }
    let (live, result) = (Indexed::new(live), Indexed::new(result));
    let mut staying = takeover.removals();
    staying.retain(|path| {
        let value = result.get(path).filter(|value| live.get(path) == Some(value));
        value.is_some_and(|value| !is_allocated(&dry_run.id, path, value))
    });
    if staying.is_empty() {
        return Ok(staying);
    }
    let Some(fresh) = dry_run.fresh_install().await?.map(Indexed::owning) else { return Ok(Vec::new()) };
    staying.retain(|path| fresh.get(path) != live.get(path));
    Ok(staying)
}

/// Returns `wanted` with the defaults of a fresh install. The old defaults may be invalid for the new release, such as
/// the two IP families of a Service that had no selector, and the server does not recompute them when they are removed.
pub(crate) async fn with_fresh_defaults(
    dry_run: &DryRun<'_>,
    wanted: &Value,
    takeover: &Takeover<'_>,
    shape: &Shape,
) -> Result<Option<Value>, Failure> {
    if dry_run.id.group_kind() != SERVICE {
        return Ok(None);
    }
    let Some(fresh) = dry_run.fresh_install().await? else { return Ok(None) };
    let mut defaults = undeclared(&fresh, takeover.manifest(), shape);
    defaults.retain(|path| {
        let is_default = lookup(&fresh, path).is_some_and(|value| !is_allocated(&dry_run.id, path, value));
        is_default && takeover.is_unclaimed(path)
    });
    Ok(Some(merged(wanted, &only(&fresh, &defaults.into_iter().collect(), shape), shape)))
}
