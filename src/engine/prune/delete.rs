//! Deleting what an addon no longer has. `rules::deletion` decides, and this file reads what it needs to know.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::callers::{self, Backends};
use super::candidates::{self, Query};
use super::other_addons::OtherAddons;
use super::users::{Leaving, PodGroup, UserSearch};
use crate::cluster::{Call, Class, Failure, Metadata, Writer, each, escaped, optional};
use crate::engine::model::{AddonId, Candidate, Context, DeleteResult, Deletion, Progress, PruneScope};
use crate::engine::rules::backends::may_be_backend;
use crate::engine::rules::deletion::{
    Callers, Contents, DeleteDecision, LiveCandidate, Needs, Users, is_foreign, judge,
};
use crate::engine::rules::kinds::{API_SERVICE, CLAIM, CRD, NAMESPACE, data_lost_with};
use crate::engine::rules::order::Rank;
use crate::error::Error;
use crate::identity::{ObjectKey, ObjectRef};
use crate::report::Event;

/// How often a deletion is tried if the object keeps changing between being checked and being deleted.
const ATTEMPTS: usize = 10;
/// How long controllers get to remove their finalizers, before the workloads that run those controllers are deleted.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(20);
/// How long they get before an object is reported as still there.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Pruner<'a> {
    pub cx: &'a Context,
    /// `None` for a dry run, which only reports what would be deleted.
    pub writer: Option<&'a Writer>,
    pub others: OtherAddons<'a>,
}

/// One addon's deletions, and what has become of them so far.
struct Sweep<'a> {
    addon: &'a AddonId,
    scope: PruneScope,
    candidates: Vec<ObjectRef>,
    /// The candidates that are not known to stay for good.
    leaving: Leaving,
    deleted: HashSet<ObjectKey>,
    spared: Vec<ObjectRef>,
    backends: OnceCell<Result<Backends, Failure>>,
    /// `None` if the object is deleted even while pods use it.
    users: Option<UserSearch>,
}

impl<'a> Sweep<'a> {
    fn new(addon: &'a AddonId, deletions: &[Deletion], scope: PruneScope) -> Self {
        let candidates: Vec<_> = deletions.iter().map(|deletion| deletion.candidate.id.clone()).collect();
        let (deleted, spared, backends) = Default::default();
        let leaving = candidates.iter().map(|id| (id.key(), id.clone())).collect();
        Self { addon, scope, candidates, leaving, deleted, spared, backends, users: Some(UserSearch::default()) }
    }
}

impl Pruner<'_> {
    /// Prunes what a release drops.
    pub async fn prune(&self, progress: &mut Progress, scope: PruneScope) -> Result<(), Error> {
        let Progress { set, deletions, .. } = progress;
        let addon = &set.intent.addon.id;
        if deletions.is_none() {
            // The listing failed during planning. The cause may be a dead APIService that is itself due for pruning, so
            // prune those first and then list again.
            let mut apis = Query::of(&set.intent);
            apis.rules.retain(|rule| (rule.group.as_str(), rule.kind.as_str()) == API_SERVICE);
            apis.strays.retain(|id| id.group_kind() == API_SERVICE);
            let first = deletions.insert(Deletion::of_all(candidates::of(self.cx, apis).await?));
            self.delete_all(addon, first, scope).await?;
            for (version, group) in first.iter().filter_map(|api| api.candidate.id.name.split_once('.')) {
                self.cx.discovery.forget(&format!("{group}/{version}"));
            }
            let mut rest = candidates::of(self.cx, Query::of(&set.intent)).await?;
            rest.retain(|candidate| candidate.id.group_kind() != API_SERVICE);
            first.extend(Deletion::of_all(rest));
        }
        self.delete_all(addon, deletions.get_or_insert_default(), scope).await
    }

    /// Deletes or spares each of `deletions` that has no result yet. They must be sorted by [`Rank`]. If one fails, the
    /// rest of its rank is finished, and later ranks are not begun.
    pub async fn delete_all(
        &self,
        addon: &AddonId,
        deletions: &mut [Deletion],
        scope: PruneScope,
    ) -> Result<(), Error> {
        let mut sweep = Sweep::new(addon, deletions, scope);
        // Only a CRD or an object with a finalizer waits for a controller that the addon itself may run.
        let first_workload = deletions.partition_point(|it| Rank::of(&it.candidate) < Rank::Workloads);
        let (early, late) = deletions.split_at_mut(first_workload);
        self.delete_ranks(&mut sweep, early).await?;
        if late.iter().any(|it| Rank::of(&it.candidate) == Rank::Workloads && it.result.is_none()) {
            for id in self.wait_until_gone(addon, early, FINALIZER_PATIENCE).await? {
                self.cx
                    .warn(format!("{id} still has a finalizer, and the workloads that may serve it are deleted now"));
            }
        }
        self.delete_ranks(&mut sweep, late).await?;
        self.wait_until_gone(addon, deletions, BRIEF_PATIENCE).await.map(drop)
    }

    async fn delete_ranks(&self, sweep: &mut Sweep<'_>, deletions: &mut [Deletion]) -> Result<(), Error> {
        for rank in deletions.chunk_by_mut(same_rank) {
            let open: Vec<_> = rank.iter_mut().filter(|deletion| deletion.result.is_none()).collect();
            each(self.cx.api.concurrency(), open, |deletion| self.delete(sweep, deletion)).await;
            for deletion in rank {
                match &deletion.result {
                    Some(DeleteResult::Failed(error)) => return Err(error.clone()),
                    Some(_) if deletion.is_deleted() => _ = sweep.deleted.insert(deletion.candidate.id.key()),
                    Some(_) => sweep.spared.push(deletion.candidate.id.clone()),
                    None => {}
                }
                if deletion.is_spared() {
                    sweep.leaving.remove(&deletion.candidate.id.key());
                }
            }
        }
        Ok(())
    }

    /// Deletes or spares one object ahead of its rank, because it blocks the upgrade.
    pub async fn delete_early(&self, addon: &AddonId, deletion: &mut Deletion) {
        let sweep = Sweep { users: None, ..Sweep::new(addon, std::slice::from_ref(deletion), PruneScope::NoData) };
        self.delete(&sweep, deletion).await;
    }

    /// Waits for the objects that are terminating, and returns those that still are.
    async fn wait_until_gone(
        &self,
        addon: &AddonId,
        deletions: &mut [Deletion],
        patience: Duration,
    ) -> Result<Vec<ObjectRef>, Error> {
        let give_up = Instant::now() + patience;
        let mut held = Vec::new();
        for deletion in deletions {
            while let Some(DeleteResult::Terminating(_)) = deletion.result {
                let Candidate { id, resource, .. } = &deletion.candidate;
                let live = self.cx.api.metadata(&resource.path(id)).await?;
                match live.filter(|live| live.deletion_timestamp.is_some() && !live.finalizers.is_empty()) {
                    Some(live) if Instant::now() > give_up => {
                        held.push(id.clone());
                        deletion.result = Some(DeleteResult::Terminating(live.finalizers));
                        break;
                    }
                    Some(_) => self.cx.api.unless_cancelled(sleep(patience / 100)).await?,
                    None => {
                        deletion.result = Some(DeleteResult::Deleted);
                        self.emit_finished(addon, deletion);
                    }
                }
            }
        }
        Ok(held)
    }

    fn emit_finished(&self, addon: &AddonId, deletion: &Deletion) {
        if self.writer.is_some()
            && let Some(report) = deletion.report()
        {
            self.cx.emit(Event::ObjectFinished { addon: &addon.name, report: &report });
        }
    }

    async fn delete(&self, sweep: &Sweep<'_>, deletion: &mut Deletion) {
        let candidate = &deletion.candidate;
        let result = self.delete_if_proven(sweep, candidate).await;
        deletion.result = result.unwrap_or_else(|error| Some(DeleteResult::Failed(error.on_object(&candidate.id))));
        self.emit_finished(sweep.addon, deletion);
    }

    /// Returns `None` if the deletion is put off until later. The object is deleted only as it was when it was judged.
    async fn delete_if_proven(&self, sweep: &Sweep<'_>, candidate: &Candidate) -> Result<Option<DeleteResult>, Error> {
        let path = candidate.resource.path(&candidate.id);
        for _ in 0..ATTEMPTS {
            let Some(live) = optional(self.cx.api.object(Call::get(&path)).await)? else {
                return Ok(Some(DeleteResult::Deleted));
            };
            let metadata = &Metadata::of(&live)?;
            let live_candidate =
                LiveCandidate { addon: sweep.addon, candidate, live: &live, metadata, scope: sweep.scope };
            let mut decision = judge(&live_candidate, &Needs { spared: &sweep.spared, ..Needs::default() });
            let mut users = Vec::new();
            if decision == DeleteDecision::Delete {
                decision = judge(&live_candidate, &Box::pin(self.needs(sweep, &live_candidate, &mut users)).await?);
            }
            match decision {
                DeleteDecision::Delete => {}
                DeleteDecision::Spare(reason) => {
                    return Ok(Some(DeleteResult::Spared(format!("not deleted: {reason}"))));
                }
                DeleteDecision::SpareBackend(reason) => return Ok(Some(DeleteResult::SparedBackend(reason))),
                DeleteDecision::Later => return Ok(None),
                DeleteDecision::InUse => {
                    let listings = users.iter().map(|group| group.listing.clone()).collect();
                    return Ok(users.first().map(|group| DeleteResult::InUse(group.id.clone(), listings)));
                }
            }
            let Some(writer) = self.writer else { return Ok(Some(DeleteResult::Deleted)) };
            if metadata.deletion_timestamp.is_some() || writer.delete_unchanged(&path, metadata).await? {
                // The server gives a CRD its finalizer only now.
                let may_stay = !metadata.finalizers.is_empty() || candidate.id.group_kind() == CRD;
                let finalizers = metadata.finalizers.clone();
                return Ok(Some(if may_stay { DeleteResult::Terminating(finalizers) } else { DeleteResult::Deleted }));
            }
        }
        Err(Failure::new(Class::Conflict, "it changes each time just before it is deleted").into())
    }

    /// The pods that use the object are put in `groups`.
    async fn needs<'s>(
        &'s self,
        sweep: &'s Sweep<'_>,
        live_candidate: &LiveCandidate<'_>,
        groups: &mut Vec<PodGroup>,
    ) -> Result<Needs<'s>, Error> {
        let id = &live_candidate.candidate.id;
        Ok(Needs {
            addons: Some(self.others.declarations(self.cx).await?),
            spared: &sweep.spared,
            claims: self.claims(id, live_candidate.live).await?,
            contents: contents(self.cx, live_candidate, &sweep.deleted).await?,
            callers: self.callers(sweep, id).await?,
            users: self.users(sweep, id, groups).await?,
        })
    }

    async fn users(&self, sweep: &Sweep<'_>, id: &ObjectRef, groups: &mut Vec<PodGroup>) -> Result<Users, Error> {
        let Some(search) = &sweep.users else { return Ok(Users::None) };
        match search.all(self.cx, id, &sweep.leaving).await {
            Ok(found) => *groups = found,
            Err(failure) if failure.class == Class::Forbidden => return Ok(Users::Unknown(failure.message)),
            Err(failure) => return Err(failure.while_("looking for pods that use it")),
        }
        Ok(if groups.is_empty() { Users::None } else { Users::Some })
    }

    async fn claims(&self, id: &ObjectRef, live: &Value) -> Result<Vec<Metadata>, Failure> {
        if id.group_kind() == CLAIM || data_lost_with(id, live) != Some(CLAIM) {
            return Ok(Vec::new());
        }
        let namespace = escaped(id.namespace.as_deref().unwrap_or_default());
        let listing = Call::get(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"));
        self.cx.api.list_metadata(listing, Some).await
    }

    async fn callers(&self, sweep: &Sweep<'_>, id: &ObjectRef) -> Result<Callers, Error> {
        if !may_be_backend(id) {
            return Ok(Callers::None);
        }
        let unapplied = if self.writer.is_none() { self.others.release_of(sweep.addon) } else { None };
        let backends =
            match sweep.backends.get_or_init(|| callers::by_backend(self.cx, &sweep.candidates, unapplied)).await {
                Ok(backends) => backends,
                Err(failure) if failure.class == Class::Forbidden => {
                    return Ok(Callers::Unknown(failure.message.clone()));
                }
                Err(failure) => return Err(failure.clone().while_("looking for webhooks that need it")),
            };
        let mut callers = Callers::None;
        for caller in backends.get(&id.key()).into_iter().flatten().filter(|it| !sweep.deleted.contains(&it.key())) {
            if !sweep.candidates.contains(caller) || sweep.spared.contains(caller) {
                return Ok(Callers::Staying(caller.clone()));
            }
            callers = Callers::Leaving;
        }
        Ok(callers)
    }
}

/// What would be deleted together with a Namespace or a CRD.
/// `deleted` is what the same prune has deleted, or in a dry run would have.
async fn contents(
    cx: &Context,
    live_candidate: &LiveCandidate<'_>,
    deleted: &HashSet<ObjectKey>,
) -> Result<Contents, Failure> {
    let id = &live_candidate.candidate.id;
    let (resources, namespace) = match live_candidate.defined_kind() {
        Some((group, kind)) => match cx.discovery.any_version(&cx.api, group, kind).await? {
            Some(resource) => (vec![resource], None),
            None => return Ok(Contents::Unknown(format!("no version of {kind} is served"))),
        },
        None if id.group_kind() == NAMESPACE => {
            let (all, silent) = cx.discovery.deletable(&cx.api).await?;
            if let Some(version) = silent.first() {
                return Ok(Contents::Unknown(format!("{version} does not answer")));
            }
            (all.into_iter().filter(|resource| resource.namespaced).collect(), Some(id.name.as_str()))
        }
        None => return Ok(Contents::Own),
    };
    let kinds = &resources.iter().map(|resource| resource.kind.as_str()).collect::<Vec<_>>();
    let listings = each(cx.api.concurrency(), &resources, |resource| {
        cx.api.list_metadata(Call::get(&resource.collection(namespace)), move |item: Metadata| {
            let id = resource.object(&item);
            (!deleted.contains(&id.key()) && is_foreign(live_candidate, kinds, &id, &item)).then_some(id)
        })
    });
    for (resource, listed) in resources.iter().zip(listings.await) {
        match listed.map(|foreign| foreign.into_iter().next()) {
            Ok(None) => {}
            Ok(Some(foreign)) => return Ok(Contents::Foreign(foreign)),
            // The kind's CRD has been deleted since discovery was read, perhaps by this prune.
            Err(failure) if failure.class == Class::NotFound && namespace.is_some() => {}
            Err(failure) if failure.is_interruption() => return Err(failure),
            Err(failure) => {
                return Ok(Contents::Unknown(format!("listing each {}: {}", resource.kind, failure.message)));
            }
        }
    }
    Ok(Contents::Own)
}

fn same_rank(one: &Deletion, other: &Deletion) -> bool {
    Rank::of(&one.candidate) == Rank::of(&other.candidate)
}
