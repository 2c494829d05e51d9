//! Carrying out the plan for one object.

use super::repair::patch;
use super::{plan, recreate};
use crate::cluster::{Class, Failure, Resource, Write};
use crate::engine::model::{Plan, RecreateConsent, Refusal};
use crate::engine::resolve::Locked;
use crate::manifest::Object;
use crate::ownership::APPLIER;
use crate::report::ObjectReport;

const ATTEMPTS: usize = 6;

/// Follows `planned`, and makes a new plan if there is none or the object has changed since.
pub(crate) async fn write(
    locked: &Locked,
    resource: &Resource,
    object: &Object,
    mut planned: Option<&Plan>,
    consent: RecreateConsent,
) -> Result<ObjectReport, Refusal> {
    let mut rewritten = None;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let mut fresh = None;
        let plan = match planned.take() {
            Some(plan) => plan,
            None => fresh.insert(Box::pin(plan::plan(&locked.cx, resource, object, consent, false)).await.outcome?.0),
        };
        let failure = match (carry_out(locked, resource, object, plan, consent).await, plan) {
            (Ok(()), Plan::Rewrite(_)) if rewritten.is_none() => {
                rewritten = Some(plan.report(&object.id));
                continue;
            }
            (Ok(()), Plan::Rewrite(_)) => {
                let message = "it was updated, but what others added does not fit its schema";
                return Err(Failure::new(Class::Untypable, message).into());
            }
            (Ok(()), _) => return Ok(rewritten.unwrap_or_else(|| plan.report(&object.id))),
            // Deleting it once more would not help.
            (Err(failure), Plan::Recreate(_)) if failure.class != Class::AlreadyExists => {
                return Err(Refusal::Final(failure.into()));
            }
            (Err(failure), _) => failure,
        };
        let is_outdated = match failure.class {
            Class::Conflict | Class::AlreadyExists => true,
            Class::Invalid | Class::Unmergeable | Class::Untypable | Class::AddressTaken => fresh.is_none(),
            _ => false,
        };
        if !is_outdated || attempts >= ATTEMPTS {
            return Err(failure.into());
        }
    }
}

async fn carry_out(
    locked: &Locked,
    resource: &Resource,
    object: &Object,
    plan: &Plan,
    consent: RecreateConsent,
) -> Result<(), Failure> {
    let Locked { cx, writer, .. } = locked;
    let path = resource.path(&object.id);
    let body = if let Plan::Update { body: Some(body), .. } = plan { body.clone() } else { object.json() };
    let apply = Write::apply(&path, body);
    match plan {
        Plan::Leave => Ok(()),
        Plan::Create | Plan::Update { repair: None, .. } => writer.send(apply).await,
        Plan::Update { repair: Some(repair), .. } => {
            Box::pin(patch::write(writer, &path, repair)).await?;
            let writer = writer.uninterruptible();
            let applied = writer.send(apply).await;
            if applied.is_err()
                && let Err(Failure { message, .. }) = Box::pin(patch::undo(&writer, &path, repair)).await
            {
                cx.warn(format!(
                    "{}: its repair stays in place, and the next apply completes it: {message}",
                    object.id
                ));
            }
            applied
        }
        Plan::Rewrite(patch) => writer.send(Write::json_patch(&path, patch, APPLIER)).await,
        Plan::Recreate(live) => Box::pin(recreate::replace(writer, resource, object, live, consent)).await,
    }
}
