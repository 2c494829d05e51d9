//! Deleting what an addon no longer has, unless a guard spares it.

use crate::cluster::{Call, Resource, each};
use crate::engine::model::context::Context;
use crate::engine::prune::candidates::Candidate;
use crate::engine::prune::other_addons::OtherAddons;
use crate::engine::rules::guards;
use crate::engine::rules::kinds::{DEFINITION, deletion_rank, takes_claims_along};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::{Action, Event, ObjectReport};
use crate::state::records::AddonState;

/// Settles every candidate, stopping after the first rank in which one fails.
pub(crate) async fn run(
    cx: &Context<'_>,
    addon: &AddonState,
    candidates: &mut [Candidate],
    others: &OtherAddons<'_>,
    dry_run: bool,
) -> Result<(), Error> {
    let mut spared = Vec::new();
    for rank in candidates.chunk_by_mut(same_rank) {
        let open: Vec<_> = rank.iter_mut().filter(|candidate| candidate.report.is_none()).collect();
        let settled =
            each(cx.api.concurrency(), open, |candidate| settle(cx, addon, candidate, others, &spared, dry_run)).await;
        settled.into_iter().collect::<Result<(), _>>()?;
        let reports = rank.iter().filter_map(|candidate| candidate.report.as_ref());
        spared.extend(reports.filter(|report| report.action == Action::Skipped).map(|report| report.object.clone()));
    }
    Ok(())
}

fn same_rank(a: &Candidate, b: &Candidate) -> bool {
    deletion_rank(&a.id) == deletion_rank(&b.id)
}

/// Deletes or spares one candidate, judged as it is now and not as it was listed.
pub(crate) async fn settle(
    cx: &Context<'_>,
    addon: &AddonState,
    candidate: &mut Candidate,
    others: &OtherAddons<'_>,
    spared: &[ObjectRef],
    dry_run: bool,
) -> Result<(), Error> {
    let id = &candidate.id;
    let outcome = delete_unless_protected(cx, addon, candidate, others, spared, dry_run)
        .await
        .map_err(|error| error.on_object(id));
    let report = match &outcome {
        Ok(None) => ObjectReport::new(id, Action::Pruned),
        Ok(Some(reason)) => ObjectReport::skipped(id, &format!("not deleted: {reason}")),
        Err(error) => ObjectReport::failed(id, error.clone()),
    };
    if !dry_run {
        cx.emit(Event::ObjectFinished { addon: &addon.name, report: &report });
    }
    candidate.report = Some(report);
    outcome.map(drop)
}

async fn delete_unless_protected(
    cx: &Context<'_>,
    addon: &AddonState,
    candidate: &Candidate,
    others: &OtherAddons<'_>,
    spared: &[ObjectRef],
    dry_run: bool,
) -> Result<Option<String>, Error> {
    let Candidate { id, resource, grounds, selector, .. } = candidate;
    let path = resource.path(id);
    let Some(live) = cx.api.metadata(&path).await? else { return Ok(None) };
    if let Some(reason) = guards::protect(id, &live, *grounds) {
        return Ok(Some(reason));
    }
    if id.kind == "StatefulSet"
        && !grounds.claims_are_named
        && takes_claims_along(&cx.api.object(Call::get(&path)).await?)
    {
        return Ok(Some("data would go with it, and no prune block names the kind PersistentVolumeClaim".into()));
    }
    let defined = if id.group_kind() == DEFINITION {
        Resource::defined_by(&cx.api.send(Call::get(&path)).await?)
    } else {
        Vec::new()
    };
    let defines = defined.first().map(Resource::group_kind);
    if let Some(inside) = spared.iter().find(|other| guards::contains(id, defines, other)) {
        return Ok(Some(format!("{inside}, which is spared, would go with it")));
    }
    if let Some(reason) = others.claims(cx).await?.protect(&addon.name, id, &live, *grounds, defines) {
        return Ok(Some(reason));
    }
    if selector.as_ref().is_some_and(|selector| !selector.matches(&live.labels)) {
        return Ok(Some("its labels no longer match".into()));
    }
    if !dry_run {
        cx.api.delete(&path, &live.uid).await?;
    }
    Ok(None)
}
