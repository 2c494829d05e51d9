//! Carrying out the plan for one object.

use bytes::Bytes;

use super::repair::patch;
use super::{migrate, plan, recreate};
use crate::cluster::{Class, Failure, Resource, Write};
use crate::engine::model::{ObjectChange, Plan, Refusal};
use crate::engine::rules::stored_versions;
use crate::engine::survey::Locked;
use crate::manifest::read_json;
use crate::ownership::APPLIER;
use crate::report::ObjectReport;

const ATTEMPTS: usize = 6;

/// Follows `planned`, and makes a new plan if there is none or the object has changed since.
pub(crate) async fn write(
    locked: &Locked,
    resource: &Resource,
    change: &ObjectChange,
    mut planned: Option<&Plan>,
) -> Result<ObjectReport, Refusal> {
    let ObjectChange { object, inputs, .. } = change;
    // The plan may carry live values of ignored fields, which somebody may have changed since.
    planned = planned.filter(|plan| inputs.ignored.is_empty() || matches!(plan, Plan::Leave | Plan::Create));
    let mut departure = change.departure.clone();
    let mut rewritten = None;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let mut fresh = None;
        let plan = match planned.take() {
            Some(plan) => plan,
            None => {
                let planned = Box::pin(plan::plan(&locked.cx, resource, object, inputs, false)).await;
                departure = planned.departure;
                fresh.insert(planned.outcome?.0)
            }
        };
        let body = departure.body.clone().unwrap_or_else(|| object.json());
        let failure = match (carry_out(locked, resource, change, plan, body).await, plan) {
            (Ok(()), Plan::Rewrite(..) | Plan::Migrate(..)) if rewritten.is_none() => {
                rewritten = Some(plan.report(&object.id));
                continue;
            }
            (Ok(()), Plan::Rewrite(..)) => {
                let message = "it was updated, but what others added does not fit its schema";
                return Err(Failure::new(Class::Untypable, message).into());
            }
            (Ok(()), Plan::Migrate(..)) => {
                return Err(Failure::new(Class::Conflict, "somebody keeps changing its stored versions").into());
            }
            (Ok(()), _) => {
                if let Some(note) = &departure.note {
                    locked.cx.warn(format!("{}: {note}", object.id));
                }
                return Ok(departure.told_in(rewritten.unwrap_or_else(|| plan.report(&object.id))));
            }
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
    Locked { cx, writer, .. }: &Locked,
    resource: &Resource,
    ObjectChange { object, inputs, .. }: &ObjectChange,
    plan: &Plan,
    body: Bytes,
) -> Result<(), Failure> {
    let path = resource.path(&object.id);
    match plan {
        Plan::Leave => Ok(()),
        Plan::Create | Plan::Update { repair: None, .. } => {
            writer.send(Write::apply(&path, body).about(&object.id)).await
        }
        Plan::Update { repair: Some(repair), .. } => {
            Box::pin(patch::write(writer, &path, repair)).await?;
            let writer = writer.uninterruptible();
            let applied = writer.send_and_read(Write::apply(&path, body).about(&object.id)).await?;
            if let Err(Failure { message, .. }) = Box::pin(patch::remove_update_entry(&writer, &path, applied)).await {
                cx.warn(format!(
                    "{}: it is applied, and the next apply tidies its managedFields: {message}",
                    object.id
                ));
            }
            Ok(())
        }
        Plan::Rewrite(patch, _) => writer.send(Write::json_patch(&path, patch, APPLIER).about(&object.id)).await,
        Plan::Migrate(_, live) => {
            let manifest = read_json(&body).unwrap_or_default();
            Box::pin(migrate::run(writer, &path, live, &stored_versions::dropped(live, &manifest))).await
        }
        Plan::Recreate(live) => {
            Box::pin(recreate::replace(writer, resource, object, body, live, inputs.recreate)).await
        }
    }
}
