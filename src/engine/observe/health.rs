//! How healthy an addon is at this moment.

use std::collections::HashMap;

use super::pods;
use crate::cluster::each;
use crate::engine::model::Context;
use crate::engine::rules::inventory::Inventory;
use crate::error::Error;
use crate::health::{self, Verdict};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::report::Health;
use crate::text::printable;

/// The health of the least healthy object, with the reason, and the first failure to read an object.
pub(crate) async fn of(cx: &Context, inventory: &Inventory) -> (Health, Option<String>, Option<Error>) {
    let manifests: HashMap<_, _> = inventory.release.iter().flat_map(|it| &it.objects).map(|it| (&it.id, it)).collect();
    let found =
        each(cx.api.concurrency(), &inventory.current, |id| of_object(cx, id, manifests.get(id).copied())).await;
    let mut unread = None;
    let mut unhealthy = Vec::new();
    for (object, found) in inventory.current.iter().zip(found) {
        let found = found.unwrap_or_else(|error| {
            let reason = error.message().to_owned();
            unread.get_or_insert(error.on_object(object));
            Some((Health::Unknown, reason))
        });
        unhealthy.extend(found.map(|(health, reason)| (health, format!("{object}: {}", printable(&reason)))));
    }
    let more = if unhealthy.len() > 1 { format!(" (and {} more)", unhealthy.len() - 1) } else { String::new() };
    match unhealthy.into_iter().rev().max_by_key(|(health, _)| *health) {
        Some((health, reason)) => (health, Some(reason + &more), unread),
        None => (Health::Healthy, None, None),
    }
}

/// `None` if it is healthy.
async fn of_object(cx: &Context, id: &ObjectRef, manifest: Option<&Object>) -> Result<Option<(Health, String)>, Error> {
    let Some(live) = cx.read(id).await? else {
        let has_expired = manifest.is_some_and(|manifest| health::expires(id.group_kind(), &manifest.value()));
        return Ok((!has_expired).then(|| (Health::Unhealthy, "it does not exist".into())));
    };
    let verdict = health::assess(id.group_kind(), &live);
    let Some(reason) = verdict.reason() else { return Ok(None) };
    let diagnosis = pods::diagnose(cx, id, &live, reason).await;
    let has_failed = diagnosis.is_fault || matches!(verdict, Verdict::Failed(_));
    Ok(Some((if has_failed { Health::Unhealthy } else { Health::Progressing }, diagnosis.text)))
}
