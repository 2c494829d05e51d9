//! Deleting what an addon no longer has, unless a guard spares it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::candidates::{self, Query};
use super::contents;
use super::other_addons::OtherAddons;
use crate::cluster::{Call, Class, Failure, Metadata, Writer, each, escaped, optional};
use crate::engine::model::{AddonId, Candidate, Context, Deletion, Fate, Progress};
use crate::engine::rules::guards::Target;
use crate::engine::rules::kinds::{API_SERVICE, data_lost_with};
use crate::engine::rules::order::{Rank, is_used_by_pods};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::Event;

/// How often a deletion is tried if the object keeps changing between being checked and being deleted.
const ATTEMPTS: usize = 10;
/// How long controllers get to remove their finalizers, before the workloads that run those controllers are deleted.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Pruner<'a> {
    pub cx: &'a Context,
    /// `None` for a dry run, which only reports what would be deleted.
    pub writer: Option<&'a Writer>,
    pub others: OtherAddons<'a>,
}

/// What a prune may delete at this point. Data is deleted last, because a rollback cannot bring it back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// A wait for health follows, during which the old pods still need their ConfigMaps, Secrets and permissions.
    NeitherDataNorWhatPodsUse,
    NoData,
    Everything,
}

impl Pruner<'_> {
    /// Prunes what a release drops.
    pub async fn prune(&self, progress: &mut Progress, reach: Reach) -> Result<(), Error> {
        let Progress { set, deletions, .. } = progress;
        let addon = &set.intent.addon.id;
        if deletions.is_none() {
            // The listing failed during planning. The cause may be a dead APIService that is itself due for pruning, so
            // prune those first and then list again.
            let mut apis = Query::of(&set.intent);
            apis.rules.retain(|rule| (rule.group.as_str(), rule.kind.as_str()) == API_SERVICE);
            apis.strays.retain(|id| id.group_kind() == API_SERVICE);
            let first = deletions.insert(Deletion::of_all(candidates::of(self.cx, apis).await?));
            self.delete_all(addon, first, reach).await?;
            for (version, group) in first.iter().filter_map(|api| api.candidate.id.name.split_once('.')) {
                self.cx.discovery.forget(&format!("{group}/{version}"));
            }
            let mut rest = candidates::of(self.cx, Query::of(&set.intent)).await?;
            rest.retain(|candidate| candidate.id.group_kind() != API_SERVICE);
            first.extend(Deletion::of_all(rest));
        }
        self.delete_all(addon, deletions.get_or_insert_default(), reach).await
    }

    /// Deletes or spares each of `deletions` that has no fate yet. They must be sorted by [`Rank`]. If one fails, the
    /// rest of its rank is finished, and later ranks are not begun.
    pub async fn delete_all(&self, addon: &AddonId, deletions: &mut [Deletion], reach: Reach) -> Result<(), Error> {
        let mut spared = Vec::new();
        let mut finalizing = Vec::new();
        for rank in deletions.chunk_by_mut(same_rank) {
            if Rank::of(&rank[0].candidate) == Rank::Workloads && rank.iter().any(|deletion| deletion.fate.is_none()) {
                self.wait_until_gone(std::mem::take(&mut finalizing)).await?;
            }
            let open: Vec<_> = rank.iter_mut().filter(|deletion| deletion.fate.is_none()).collect();
            each(self.cx.api.concurrency(), open, |deletion| self.delete(addon, deletion, &spared, reach)).await;
            for Deletion { candidate, fate } in rank {
                match fate {
                    Some(Fate::Failed(error)) => return Err(error.clone()),
                    Some(Fate::Spared(_)) => spared.push(candidate.id.clone()),
                    Some(Fate::Deleted) if Rank::of(candidate) == Rank::Finalized => finalizing.push(candidate.clone()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn wait_until_gone(&self, mut objects: Vec<Candidate>) -> Result<(), Error> {
        let give_up = Instant::now() + FINALIZER_PATIENCE;
        while let Some(object) = objects.last().filter(|_| self.writer.is_some()) {
            if self.cx.api.metadata(&object.resource.path(&object.id)).await?.is_none() {
                objects.pop();
            } else if Instant::now() > give_up {
                self.cx.warn(format!(
                    "{} still has a finalizer, and the workloads that may serve it are deleted now",
                    object.id
                ));
                break;
            } else {
                self.cx.api.unless_cancelled(sleep(FINALIZER_PATIENCE / 100)).await?;
            }
        }
        Ok(())
    }

    /// Deletes or spares one object. It is read again first, since it may have changed after it was listed.
    pub async fn delete(&self, addon: &AddonId, deletion: &mut Deletion, spared: &[ObjectRef], reach: Reach) {
        let candidate = &deletion.candidate;
        let mut fate = self.delete_unless_protected(addon, candidate, spared, reach).await;
        for _ in 1..ATTEMPTS {
            if fate == Err(keeps_changing()) {
                fate = self.delete_unless_protected(addon, candidate, spared, reach).await;
            }
        }
        deletion.fate = fate.unwrap_or_else(|error| Some(Fate::Failed(error.on_object(&candidate.id))));
        if let Some(report) = deletion.report().filter(|_| self.writer.is_some()) {
            self.cx.emit(Event::ObjectFinished { addon: &addon.name, report: &report });
        }
    }

    /// Returns `None` if `reach` puts the deletion off until later.
    async fn delete_unless_protected(
        &self,
        addon: &AddonId,
        candidate: &Candidate,
        spared: &[ObjectRef],
        reach: Reach,
    ) -> Result<Option<Fate>, Error> {
        let path = candidate.resource.path(&candidate.id);
        let Some(live) = optional(self.cx.api.object(Call::get(&path)).await)? else { return Ok(Some(Fate::Deleted)) };
        let lost = data_lost_with(&candidate.id, &live);
        let claims = match (lost, &candidate.id.namespace) {
            (Some(kind), Some(namespace)) if kind != candidate.id.group_kind() => {
                let listing = format!("/api/v1/namespaces/{}/persistentvolumeclaims", escaped(namespace));
                self.cx.api.list_metadata(Call::get(&listing), Some).await?
            }
            _ => Vec::new(),
        };
        let target = Target { candidate, live: &live, metadata: &Metadata::of(&live)?, claims: &claims };
        let spare = |reason| Ok(Some(Fate::Spared(format!("not deleted: {reason}"))));
        if let Some(reason) = target.protection(spared) {
            return spare(reason);
        }
        if reach != Reach::Everything && lost.is_some()
            || reach == Reach::NeitherDataNorWhatPodsUse && is_used_by_pods(&candidate.id)
        {
            return Ok(None);
        }
        let declarations = self.others.declarations(self.cx).await?;
        if let Some(reason) = declarations.protection(addon, &target) {
            return spare(reason);
        }
        if let Some(gap) = declarations.gap.clone().filter(|_| lost.is_some()) {
            return Err(gap);
        }
        if let Some(reason) = Box::pin(contents::protection(self.cx, &target)).await? {
            return spare(reason);
        }
        if let Some(writer) = self.writer.filter(|_| target.metadata.deletion_timestamp.is_none())
            && !writer.delete_unchanged(&path, target.metadata).await?
        {
            return Err(keeps_changing());
        }
        Ok(Some(Fate::Deleted))
    }
}

fn keeps_changing() -> Error {
    Failure::new(Class::Conflict, "it changes each time just before it is deleted").into()
}

fn same_rank(one: &Deletion, other: &Deletion) -> bool {
    Rank::of(&one.candidate) == Rank::of(&other.candidate)
}
