//! Working out, without writing, how one object gets from what it is to what its manifest says.

use std::sync::Arc;

use serde_json::Value;

use super::dry_run::DryRun;
use super::repair::blocking_fields::{self, Finding};
use super::repair::{owners, patch, stale_defaults};
use super::{recreate, rewrite};
use crate::cluster::{Class, Failure, Resource};
use crate::engine::model::{Context, Plan, RecreateConsent, Refusal};
use crate::error::{Error, ErrorKind};
use crate::manifest::{Object, addresses};
use crate::ownership::{
    Entry, History, Path, RepairReason, Role, Shape, Takeover, content, entries_of, is_settled, lookup, merged,
    obstructive_nulls, spelt, without,
};

/// The plan, and the object that would result if the server was asked for it.
type Outcome = Result<(Plan, Option<Value>), Refusal>;

pub(crate) struct Planned {
    pub live: Option<Value>,
    /// `None` if the object could not be read.
    pub exists: Option<bool>,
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
    consent: RecreateConsent,
    trust_new: bool,
) -> Planned {
    let manifest = object.value();
    let dry_run = DryRun::new(&cx.api, resource, &manifest);
    let mut attempts = 0;
    loop {
        attempts += 1;
        let live = match dry_run.live().await {
            Ok(live) => live,
            Err(failure) => return Planned { live: None, exists: None, outcome: Err(failure.into()) },
        };
        let outcome = match &live {
            None if trust_new => Ok((Plan::Create, None)),
            None => creation(&dry_run).await,
            Some(live) => Box::pin(change(cx, resource, &manifest, live, consent)).await,
        };
        if !is_overtaken(live.as_ref(), &outcome) || attempts == 3 {
            return Planned { exists: Some(live.is_some()), live, outcome };
        }
    }
}

/// If somebody wrote between the read and the dry run, the two cannot be compared.
fn is_overtaken(live: Option<&Value>, outcome: &Outcome) -> bool {
    let Ok((plan, Some(result))) = outcome else { return false };
    let version = &result["metadata"]["resourceVersion"];
    plan.changes_content()
        && version.is_string()
        && live.is_none_or(|live| live["metadata"]["resourceVersion"] != *version)
}

async fn creation(dry_run: &DryRun<'_>) -> Outcome {
    match dry_run.apply().await {
        Ok(result) => Ok(dry_run.check_cluster_ip().await.map(|()| (Plan::Create, Some(result)))?),
        Err(failure) if failure.class == Class::AddressTaken => {
            Err(dry_run.valid_alone(&addresses(dry_run.manifest)).await.err().unwrap_or(failure).into())
        }
        Err(failure) => Err(failure.into()),
    }
}

async fn change(
    cx: &Context,
    resource: &Resource,
    manifest: &Value,
    live: &Value,
    consent: RecreateConsent,
) -> Outcome {
    if !live["metadata"]["deletionTimestamp"].is_null() {
        return Err(Refusal::BeingDeleted);
    }
    let nulls = obstructive_nulls(live, manifest);
    let trimmed = (!nulls.is_empty()).then(|| without(manifest, &nulls));
    let dry_run = DryRun::new(&cx.api, resource, trimmed.as_ref().unwrap_or(manifest));
    let update = Update { dry_run: &dry_run, live, consent, is_trimmed: trimmed.is_some() };
    match update.plan(cx).await {
        Err(Refusal::Server(failure @ Failure { class: Class::Untypable, .. })) => {
            let (patch, result) = Box::pin(rewrite::plan(&dry_run, live, failure)).await?;
            Ok((Plan::Rewrite(Box::new(patch)), Some(result)))
        }
        outcome => outcome,
    }
}

/// The change of an object that exists.
struct Update<'a> {
    dry_run: &'a DryRun<'a>,
    live: &'a Value,
    consent: RecreateConsent,
    /// Whether the dry run's manifest differs from the release's.
    is_trimmed: bool,
}

impl Update<'_> {
    async fn plan(&self, cx: &Context) -> Outcome {
        let Self { dry_run, live, .. } = *self;
        let mut history = owners::read(dry_run, &cx.discovery, live).await?;
        let mut takeover = Takeover::plan(live, dry_run.manifest, &history);
        if !takeover.is_needed() && is_settled(live, dry_run.manifest, &history.entries) {
            return Ok((Plan::Leave, None));
        }

        // `base` is what an apply gives before a repair frees anything: the server's result, or else a local merge.
        let may_be_repaired = |class: &Class| match class {
            Class::Unmergeable | Class::Denied(_) | Class::Overloaded => takeover.is_needed(),
            class => *class == Class::Invalid,
        };
        let (base, refusal, shape) = match dry_run.apply().await {
            Ok(result) => {
                let shape = Shape::of(history.entries.iter().chain(&entries_of(&result).unwrap_or_default()));
                if takeover.removals().iter().all(|path| lookup(&result, path).is_none()) {
                    return self.in_place(result, takeover, &shape, &history).await;
                }
                (result, None, shape)
            }
            Err(failure) if may_be_repaired(&failure.class) => {
                let fresh = dry_run.fresh_install().await.as_ref().and_then(entries_of).unwrap_or_default();
                let shape = Shape::of(history.entries.iter().chain(&fresh));
                (merged(live, dry_run.manifest, &shape), Some(failure), shape)
            }
            Err(failure) => return Err(failure.into()),
        };

        loop {
            let wanted = without(&base, &takeover.removals());
            let rejection = match (dry_run.update(live, &wanted).await, &refusal) {
                // The local merge does not reproduce the refusal, so it can tell nothing about it.
                (Ok(_), Some(refusal)) if !takeover.is_needed() => return Err(refusal.clone().into()),
                (Ok(result), _) => return self.in_place(result, takeover, &shape, &history).await,
                (Err(failure), _) if failure.class == Class::Invalid => failure,
                (Err(failure), _) => return Err(failure.into()),
            };
            let valid_alone = match dry_run.valid_alone(&addresses(live)).await {
                // A quota or a policy against a second such object says nothing about the manifest.
                Err(failure) if !matches!(failure.class, Class::Forbidden | Class::Denied(_)) => {
                    return Err(failure.into());
                }
                verdict => verdict,
            };
            let immutable = match blocking_fields::find(dry_run, live, &wanted, &takeover, &shape).await? {
                Finding::Removable(parts, result) => {
                    parts.iter().for_each(|part| takeover.take_whole(part, RepairReason::Leftover));
                    return self.in_place(result, takeover, &shape, &history).await;
                }
                Finding::InTheWay(parts) => return Err(Refusal::Final(in_the_way(&rejection, &parts, &takeover))),
                Finding::GaveUp => return Err(rejection.into()),
                Finding::ChangeRefused(immutable) => immutable,
            };
            let Err(not_allowed) = recreate::check(dry_run, live, self.consent, &immutable, valid_alone) else {
                return Ok((Plan::Recreate(Box::new(live.clone())), dry_run.fresh_install().await));
            };
            // The repair's own removals may be what the server refuses. Those are given up, once.
            if !history.pinned.is_empty() {
                return Err(Refusal::Final(not_allowed));
            }
            let removals = takeover.added_removals();
            history.pinned = match refusal {
                None => blocking_fields::unremovable(dry_run, live, &base, removals, |_| true).await?,
                // The live object may well be invalid without a part that the manifest replaces, so the wording decides.
                Some(_) => blocking_fields::unremovable(dry_run, live, live, removals, Failure::says_immutable).await?,
            };
            if history.pinned.is_empty() {
                return Err(Refusal::Final(not_allowed));
            }
            takeover = Takeover::plan(live, dry_run.manifest, &history);
        }
    }

    /// The plan for an update whose `result` the server has accepted.
    async fn in_place(
        &self,
        mut result: Value,
        mut takeover: Takeover<'_>,
        shape: &Shape,
        history: &History,
    ) -> Outcome {
        let Self { dry_run, live, .. } = *self;
        let changes_content = content(live) != content(&result);
        if changes_content {
            result = stale_defaults::take_stale(dry_run, live, result, &mut takeover, shape).await?;
        }
        let repair = takeover.is_needed().then(|| Box::new(patch::of(live, &takeover, &history.pinned)));
        // An apply that only claims fields is still needed: a later release could not drop them otherwise.
        let ours = |object| {
            let entry = entries_of(object)?.into_iter().find(|entry| entry.role() == Role::Ours);
            entry.map(|Entry { api_version, fields, .. }| (api_version, fields))
        };
        if !changes_content && repair.is_none() && ours(live) == ours(&result) {
            return Ok((Plan::Leave, Some(result)));
        }
        let body = self.is_trimmed.then(|| dry_run.manifest.to_string().into());
        Ok((Plan::Update { changes_content, repair, body }, Some(result)))
    }
}

fn in_the_way(rejection: &Failure, parts: &[Path], takeover: &Takeover<'_>) -> Error {
    let named = |part: &Path| format!("{}, set by {}", spelt(part), takeover.owners(part).join(" and "));
    let parts = parts.iter().map(named).collect::<Vec<_>>().join("; ");
    Error::new(ErrorKind::Rejected, format!("the release does not fit with {parts}: {}", rejection.message))
        .with_hint("Change or remove that with `kubectl edit`, or declare it in the manifest")
}
