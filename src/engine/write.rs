//! Carrying out the plan for one object.

use super::context::Context;
use super::plan::Plan;
use super::recreate::{self, Consent};
use super::rehearsal::rehearse;
use super::setback::Setback;
use crate::cluster::{Call, Class, Failure, Resource};
use crate::manifest::Object;
use crate::report::ObjectReport;

const ATTEMPTS: usize = 6;

/// Follows `plan`, and makes a new one if there is none or the object has moved on since.
pub(super) async fn write(
    cx: &Context<'_>,
    resource: &Resource,
    object: &Object,
    mut plan: Option<Plan>,
    consent: Consent,
) -> Result<ObjectReport, Setback> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let (plan, is_fresh) = match plan.take() {
            Some(plan) => (plan, false),
            None => (Box::pin(rehearse(cx, resource, object, consent, false)).await.outcome?.0, true),
        };
        let Err(failure) = carry_out(cx, resource, object, &plan).await else { return Ok(plan.report(object)) };
        let is_outdated = match failure.class {
            Class::Conflict | Class::AlreadyExists => !matches!(plan, Plan::Recreate(_)),
            Class::Invalid | Class::Unmergeable | Class::AddressTaken => {
                !is_fresh && !matches!(plan, Plan::Recreate(_))
            }
            _ => false,
        };
        if !is_outdated || attempts == ATTEMPTS {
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
        Plan::Recreate(live) => Box::pin(recreate::replace(&cx.api, resource, object, live)).await,
    }
}
