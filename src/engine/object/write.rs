//! Carrying out the plan for one object.

use crate::cluster::{Call, Class, Failure, Resource};
use crate::engine::model::context::Context;
use crate::engine::model::plan::Plan;
use crate::engine::model::refusal::Refusal;
use crate::engine::object::plan::rehearse;
use crate::engine::object::recreate::{self as recreate, Consent};
use crate::manifest::Object;
use crate::ownership::APPLIER;
use crate::report::ObjectReport;

const ATTEMPTS: usize = 6;

/// Follows `plan`, and makes a new one if there is none or the object has moved on since.
pub(crate) async fn write(
    cx: &Context<'_>,
    resource: &Resource,
    object: &Object,
    mut plan: Option<Plan>,
    consent: Consent,
) -> Result<ObjectReport, Refusal> {
    let (mut attempts, mut rewritten) = (0, None);
    loop {
        attempts += 1;
        let (plan, is_fresh) = match plan.take() {
            Some(plan) => (plan, false),
            None => (Box::pin(rehearse(cx, resource, object, consent, false)).await.outcome?.0, true),
        };
        let failure = match (carry_out(cx, resource, object, &plan).await, &plan) {
            (Ok(()), Plan::Rewrite(_)) if rewritten.is_none() => {
                rewritten = Some(plan.report(object));
                continue;
            }
            (Ok(()), Plan::Rewrite(_)) => {
                return Err(Failure::new(
                    Class::Untypable,
                    "it was updated, but what others added does not fit its schema",
                )
                .into());
            }
            (Ok(()), _) => return Ok(rewritten.unwrap_or_else(|| plan.report(object))),
            // Deleting it once more would not help.
            (Err(failure), Plan::Recreate(_)) => return Err(Refusal::Final(failure.into())),
            (Err(failure), _) => failure,
        };
        let is_outdated = match failure.class {
            Class::Conflict | Class::AlreadyExists => true,
            Class::Invalid | Class::Unmergeable | Class::Untypable | Class::AddressTaken => !is_fresh,
            _ => false,
        };
        if !is_outdated || attempts >= ATTEMPTS {
            return Err(failure.into());
        }
    }
}

async fn carry_out(cx: &Context<'_>, resource: &Resource, object: &Object, plan: &Plan) -> Result<(), Failure> {
    let path = resource.path(&object.id);
    let body = if let Plan::Update { body: Some(body), .. } = plan { body.clone() } else { object.json() };
    let apply = Call::apply(&path, body).metadata_only();
    match plan {
        Plan::Leave => Ok(()),
        Plan::Create | Plan::Update { handover: None, .. } => cx.api.send(apply).await.map(drop),
        Plan::Update { handover: Some(handover), .. } => {
            Box::pin(handover.make(&cx.api, &path)).await?;
            let api = cx.api.uninterruptible();
            let applied = api.send(apply).await.map(drop);
            if applied.is_err()
                && let Err(failure) = Box::pin(handover.undo(&api, &path)).await
            {
                cx.warn(format!(
                    "{}: its repair stays in place, and the next apply completes it: {}",
                    object.id, failure.message
                ));
            }
            applied
        }
        Plan::Rewrite(patch) => cx.api.send(Call::json_patch(&path, patch, APPLIER).metadata_only()).await.map(drop),
        Plan::Recreate(live) => Box::pin(recreate::replace(&cx.api, resource, object, live)).await,
    }
}
