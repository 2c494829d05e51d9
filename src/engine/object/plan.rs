//! Working out, without writing, how one object gets from what it is to what its manifest says.

use serde_json::Value;

use crate::cluster::{Class, Failure, Resource};
use crate::engine::model::context::Context;
use crate::engine::model::plan::Plan;
use crate::engine::model::refusal::Refusal;
use crate::engine::object::dry_run::{DryRun, addresses};
use crate::engine::object::recreate::{self as recreate, Consent};
use crate::engine::object::repair::blocking_fields::{self as leftovers, Finding};
use crate::engine::object::repair::owners as history;
use crate::engine::object::repair::patch::OwnersPatch;
use crate::engine::object::repair::stale_defaults as defaults;
use crate::engine::object::rewrite;
use crate::error::{Error, ErrorKind};
use crate::manifest::Object;
use crate::ownership::{
    Entry, History, Path, RepairReason, Role, Shape, Takeover, content, entries_of, is_settled, lookup, merged,
    obstructive_nulls, spelt, without,
};

pub(crate) struct Rehearsal {
    pub live: Option<Value>,
    /// The plan, and the object that would result if the server was asked for it.
    pub outcome: Result<(Plan, Option<Value>), Refusal>,
}

/// With `trust_new`, an object that does not exist yet gets no dry run.
pub(crate) async fn rehearse(
    cx: &Context<'_>,
    resource: &Resource,
    object: &Object,
    consent: Consent,
    trust_new: bool,
) -> Rehearsal {
    let manifest = object.value();
    let dry_run = DryRun::new(&cx.api, resource, &manifest);
    let mut attempts = 0;
    loop {
        attempts += 1;
        let (live, outcome) = match dry_run.live().await {
            Err(failure) => (None, Err(failure.into())),
            Ok(None) if trust_new => (None, Ok((Plan::Create, None))),
            Ok(None) => (None, creation(&dry_run).await),
            Ok(Some(live)) => {
                let nulls = obstructive_nulls(&live, &manifest);
                let trimmed = (!nulls.is_empty()).then(|| without(&manifest, &nulls));
                let dry_run = DryRun::new(&cx.api, resource, trimmed.as_ref().unwrap_or(&manifest));
                let mut outcome = Box::pin(change(cx, &dry_run, &live, consent)).await;
                if let Err(Refusal::Refused(refusal @ Failure { class: Class::Untypable, .. })) = outcome {
                    let planned = Box::pin(rewrite::plan(&dry_run, &live, refusal)).await;
                    outcome = planned
                        .map(|(patch, result)| (Plan::Rewrite(Box::new(patch)), Some(result)))
                        .map_err(Into::into);
                }
                if let Ok((Plan::Update { body, .. }, _)) = &mut outcome {
                    *body = trimmed.map(|manifest| manifest.to_string().into());
                }
                (Some(live), outcome)
            }
        };
        // If somebody wrote between the read and the dry run, the two cannot be compared.
        let version = |object: Option<&Value>| {
            object.and_then(|object| object["metadata"]["resourceVersion"].as_str().map(str::to_owned))
        };
        let overtaken = matches!(&outcome, Ok((plan, Some(result))) if plan.changes_content() && version(Some(result)).is_some_and(|seen| Some(seen) != version(live.as_ref())));
        if !overtaken || attempts == 3 {
            return Rehearsal { live, outcome };
        }
    }
}

type Outcome = Result<(Plan, Option<Value>), Refusal>;

async fn creation(dry_run: &DryRun<'_>) -> Outcome {
    match dry_run.apply().await {
        Ok(result) => Ok((Plan::Create, Some(result))),
        Err(failure) if failure.class == Class::AddressTaken => {
            Err(dry_run.valid_alone(&addresses(dry_run.manifest)).await.err().unwrap_or(failure).into())
        }
        Err(failure) => Err(failure.into()),
    }
}

async fn change(cx: &Context<'_>, dry_run: &DryRun<'_>, live: &Value, consent: Consent) -> Outcome {
    if !live["metadata"]["deletionTimestamp"].is_null() {
        return Err(Refusal::BeingDeleted);
    }
    let mut history = history::read(dry_run, &cx.discovery, live).await?;
    let takeover = Takeover::plan(live, dry_run.manifest, &history);
    let is_repaired = takeover.is_needed();
    if !is_repaired && is_settled(live, dry_run.manifest, &history.entries) {
        return Ok((Plan::Leave, None));
    }

    // `base` is what an apply gives before a repair frees anything; the server's word for it, if it has one.
    let (base, refusal, shape) = match dry_run.apply().await {
        Ok(result) => {
            let shape = Shape::of(history.entries.iter().chain(&entries_of(&result).unwrap_or_default()));
            if takeover.removals().iter().all(|path| lookup(&result, path).is_none()) {
                return update(dry_run, live, result, takeover, &shape, &history).await;
            }
            (result, None, shape)
        }
        Err(failure)
            if failure.class == Class::Invalid
                || is_repaired
                    && matches!(failure.class, Class::Unmergeable | Class::Denied(_) | Class::Overloaded) =>
        {
            let fresh = dry_run.twin().await.as_ref().and_then(entries_of).unwrap_or_default();
            let shape = Shape::of(history.entries.iter().chain(&fresh));
            (merged(live, dry_run.manifest, &shape), Some(failure), shape)
        }
        Err(failure) => return Err(failure.into()),
    };

    loop {
        let mut takeover = Takeover::plan(live, dry_run.manifest, &history);
        let wanted = without(&base, &takeover.removals());
        let rejection = match (dry_run.update(live, &wanted).await, &refusal) {
            // The local merge does not reproduce the refusal, so it can tell nothing about it.
            (Ok(_), Some(refusal)) if !takeover.is_needed() => return Err(refusal.clone().into()),
            (Ok(result), _) => return update(dry_run, live, result, takeover, &shape, &history).await,
            (Err(failure), _) if failure.class == Class::Invalid => failure,
            (Err(failure), _) => return Err(failure.into()),
        };
        let valid_alone = match dry_run.valid_alone(&addresses(live)).await {
            // A quota or a policy against a second such object says nothing about the manifest.
            Err(failure) if !matches!(failure.class, Class::Forbidden | Class::Denied(_)) => return Err(failure.into()),
            verdict => verdict,
        };
        match leftovers::find(dry_run, live, &wanted, &takeover, &shape).await? {
            Finding::Leftovers(parts, result) => {
                parts.iter().for_each(|part| takeover.take_whole(part, RepairReason::Leftover));
                return update(dry_run, live, result, takeover, &shape, &history).await;
            }
            Finding::InTheWay(parts) => return Err(Refusal::Final(in_the_way(&rejection, &parts, &takeover))),
            Finding::GaveUp => return Err(rejection.into()),
            Finding::ChangeRefused(rejection) => {
                let Err(not_allowed) = recreate::check(dry_run, live, consent, &rejection, valid_alone) else {
                    return Ok((Plan::Recreate(Box::new(live.clone())), dry_run.twin().await));
                };
                let accepted = refusal.is_none().then_some(&base);
                if !pin(dry_run, live, accepted, takeover.added_removals(), &mut history).await? {
                    return Err(Refusal::Final(not_allowed));
                }
            }
        }
    }
}

/// Gives up, once, those `removals` of the repair that are themselves what the server refuses.
async fn pin(
    dry_run: &DryRun<'_>,
    live: &Value,
    accepted: Option<&Value>,
    removals: Vec<Path>,
    history: &mut History,
) -> Result<bool, Failure> {
    if !history.pinned.is_empty() {
        return Ok(false);
    }
    history.pinned = match accepted {
        Some(accepted) => leftovers::unremovable(dry_run, live, accepted, removals, |_| true).await?,
        // The live object may well be invalid without a part that the manifest replaces, so here the wording decides.
        None => leftovers::unremovable(dry_run, live, live, removals, Failure::says_immutable).await?,
    };
    Ok(!history.pinned.is_empty())
}

/// The plan for an update in place, whose `result` the server has accepted.
async fn update(
    dry_run: &DryRun<'_>,
    live: &Value,
    mut result: Value,
    mut takeover: Takeover<'_>,
    shape: &Shape,
    history: &History,
) -> Outcome {
    let changes = content(live) != content(&result);
    if changes {
        result = defaults::take_stale(dry_run, live, result, &mut takeover, shape).await?;
    }
    let handover = takeover.is_needed().then(|| Box::new(OwnersPatch::new(live, &takeover, &history.pinned)));
    // An apply that only claims fields is still needed: a later release could not drop them otherwise.
    let ours = |object| {
        let entry = entries_of(object)?.into_iter().find(|entry| entry.role() == Role::Ours);
        entry.map(|Entry { api_version, fields, .. }| (api_version, fields))
    };
    let is_idle = !changes && handover.is_none() && ours(live) == ours(&result);
    Ok((if is_idle { Plan::Leave } else { Plan::Update { changes, handover, body: None } }, Some(result)))
}

fn in_the_way(rejection: &Failure, parts: &[Path], takeover: &Takeover<'_>) -> Error {
    let named = |part: &Path| format!("{}, set by {}", spelt(part), takeover.owners(part).join(" and "));
    let parts = parts.iter().map(named).collect::<Vec<_>>().join("; ");
    Error::new(ErrorKind::Rejected, format!("the release does not fit with {parts}: {}", rejection.message))
        .with_hint("Change or remove that with `kubectl edit`, or declare it in the manifest")
}
