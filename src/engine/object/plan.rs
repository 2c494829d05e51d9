//! Working out, without writing, how one object gets from what it is to what its manifest says.

use std::sync::Arc;

use serde_json::Value;

use super::desired::{self, Desired};
use super::dry_run::DryRun;
use super::repair::forgotten;
use super::update::{Update, UpdateResult};
use super::{migrate, rewrite};
use crate::cluster::{Class, Failure, Resource};
use crate::engine::model::{Context, Departure, Plan, PlanInputs, Refusal};
use crate::engine::rules::kinds::CRD;
use crate::engine::rules::stored_versions;
use crate::error::{Error, ErrorKind};
use crate::manifest::{Object, addresses};
use crate::text::printable;

/// How often a plan is made if the object keeps changing meanwhile.
const ATTEMPTS: usize = 3;

/// The plan, and the resulting object if a dry run has shown it.
type Outcome = Result<(Plan, Option<Value>), Refusal>;

pub(crate) struct Planned {
    pub live: Option<Value>,
    /// `None` if the object could not be read.
    pub exists: Option<bool>,
    /// Whether the manifests of earlier releases might change the plan.
    pub needs_previous: bool,
    pub desired: Desired,
    pub departure: Departure,
    pub outcome: Outcome,
}

/// Finds the object's place in the API. `origin` is its file.
pub(crate) async fn locate(cx: &Context, object: &Object, origin: &str) -> Result<Arc<Resource>, Refusal> {
    let id = &object.id;
    let resource = cx.discovery.resource(&cx.api, &id.api_version, &id.kind).await?.ok_or(Refusal::NotServed)?;
    if resource.namespaced && id.namespace.is_none() {
        let message = format!("{origin}, line {}: metadata.namespace is missing", object.line());
        let hint = "Add it: a channel's namespace is only where the record is kept";
        return Err(Refusal::Final(Error::new(ErrorKind::InvalidFile, message).with_hint(hint)));
    }
    Ok(resource)
}

/// With `trust_new`, an object that does not exist yet gets no dry run.
pub(crate) async fn plan(
    cx: &Context,
    resource: &Resource,
    object: &Object,
    inputs: &PlanInputs,
    trust_new: bool,
) -> Planned {
    let manifest = object.value();
    let dry_run = DryRun::new(&cx.api, resource, &manifest);
    let mut attempts = 0;
    loop {
        attempts += 1;
        let mut notes = Vec::from_iter(inputs.note.clone());
        let (mut live, mut exists) = (None, None);
        let mut desired = Desired::default();
        let outcome = async {
            live = dry_run.live().await?;
            exists = Some(live.is_some());
            desired = desired::of(cx, &dry_run, inputs, live.as_ref()).await?;
            match &live {
                None if trust_new => Ok((Plan::Create, None)),
                None => creation(&dry_run.with(&desired.manifest)).await,
                Some(live) => Box::pin(change_or_replace(cx, &dry_run, &mut desired, live, inputs, &mut notes)).await,
            }
        }
        .await;
        if changed_meanwhile(live.as_ref(), &outcome) && attempts < ATTEMPTS {
            continue;
        }
        if desired.manifest.is_null() {
            desired.manifest = manifest.clone();
        }
        let body = (desired.manifest != manifest).then(|| desired.manifest.to_string().into());
        let note = (!notes.is_empty()).then(|| printable(&notes.join("; ")).into_owned());
        let needs_previous = live.as_ref().is_some_and(|live| forgotten::needs_previous(live, &desired.manifest));
        return Planned { live, exists, needs_previous, desired, departure: Departure { body, note }, outcome };
    }
}

/// If somebody wrote between the read and the dry run, the two cannot be compared.
fn changed_meanwhile(live: Option<&Value>, outcome: &Outcome) -> bool {
    let Ok((plan, Some(result))) = outcome else { return false };
    let version = &result["metadata"]["resourceVersion"];
    plan.changes_content()
        && version.is_string()
        && live.is_none_or(|live| live["metadata"]["resourceVersion"] != *version)
}

async fn creation(dry_run: &DryRun<'_>) -> Outcome {
    match dry_run.apply().await {
        Ok(result) => {
            dry_run.check_cluster_ip().await?;
            Ok((Plan::Create, Some(result)))
        }
        Err(failure) if failure.class == Class::AddressTaken => {
            Err(dry_run.valid_alone(&addresses(dry_run.manifest)).await.err().unwrap_or(failure).into())
        }
        Err(failure) => Err(failure.into()),
    }
}

/// As [`change`], but a replacement gets the placeholders that `desired` leaves out.
async fn change_or_replace(
    cx: &Context,
    dry_run: &DryRun<'_>,
    desired: &mut Desired,
    live: &Value,
    inputs: &PlanInputs,
    notes: &mut Vec<String>,
) -> Outcome {
    if dry_run.id.group_kind() == CRD && !stored_versions::dropped(live, &desired.manifest).is_empty() {
        return Box::pin(migration(cx, dry_run, desired, live, inputs)).await;
    }
    let outcome = change(cx, dry_run, desired, live, inputs, notes).await;
    let is_stuck =
        matches!(&outcome, Ok((Plan::Recreate(_), _)) | Err(Refusal::Server(Failure { class: Class::Invalid, .. })));
    if !is_stuck {
        return outcome;
    }
    let Some(mut recreated) = desired.for_recreation(dry_run.manifest, live) else { return outcome };
    match Box::pin(change(cx, dry_run, &mut recreated, live, inputs, &mut Vec::new())).await {
        replacement @ Ok((Plan::Recreate(_), _)) => {
            *desired = recreated;
            replacement
        }
        Err(refusal @ Refusal::Final(_)) => Err(refusal),
        _ => outcome,
    }
}

/// The server refuses the CRD for as long as `storedVersions` has a version that it drops. So the rest of the change is
/// checked with those versions restored.
async fn migration(
    cx: &Context,
    dry_run: &DryRun<'_>,
    desired: &Desired,
    live: &Value,
    inputs: &PlanInputs,
) -> Outcome {
    let dropped = stored_versions::dropped(live, &desired.manifest);
    let mut keeping = desired.clone();
    if let Some(versions) = keeping.manifest["spec"]["versions"].as_array_mut() {
        versions.extend(dropped.iter().copied().cloned());
    }
    let (_, result) = change(cx, dry_run, &mut keeping, live, inputs, &mut Vec::new()).await?;
    let count = migrate::check(&cx.api, &dry_run.path, live, &dropped).await?;
    let mut result = result.unwrap_or_else(|| live.clone());
    if let Some(versions) = result["spec"]["versions"].as_array_mut() {
        versions.retain(|version| dropped.iter().all(|old| old["name"] != version["name"]));
    }
    Ok((Plan::Migrate(count, Box::new(live.clone())), Some(result)))
}

/// This may take out of `desired` what the server will not change, and `notes` then tells of that.
async fn change(
    cx: &Context,
    dry_run: &DryRun<'_>,
    desired: &mut Desired,
    live: &Value,
    inputs: &PlanInputs,
    notes: &mut Vec<String>,
) -> Outcome {
    if !live["metadata"]["deletionTimestamp"].is_null() {
        return Err(Refusal::BeingDeleted);
    }
    let mut may_concede = true;
    loop {
        let dry_run = dry_run.with(&desired.manifest);
        let update = Update { dry_run: &dry_run, live, inputs, kept: &desired.kept, may_concede };
        match update.plan(cx).await {
            Ok(UpdateResult::Planned { plan, result, note }) => {
                notes.extend(note);
                return Ok((plan, result));
            }
            Ok(UpdateResult::Concession { desired: reduced, note }) => {
                notes.extend(note);
                *desired = Desired { ignored: std::mem::take(&mut desired.ignored), ..reduced };
                may_concede = false;
            }
            Err(Refusal::Server(failure @ Failure { class: Class::Untypable, .. })) => {
                let (patch, result) = Box::pin(rewrite::plan(&dry_run, live, &desired.kept, failure)).await?;
                let reason = "it did not fit its schema, so it was updated before it was applied";
                return Ok((Plan::Rewrite(Box::new(patch), reason), Some(result)));
            }
            Err(refusal) => return Err(refusal),
        }
    }
}
