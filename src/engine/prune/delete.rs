//! Deleting what an addon no longer has, unless a guard spares it.

use super::candidates::{self, Query};
use super::other_addons::OtherAddons;
use crate::cluster::{Call, Metadata, Writer, each, escaped, optional};
use crate::engine::model::{AddonId, Candidate, Context, Deletion, Fate, Progress};
use crate::engine::rules::guards::Target;
use crate::engine::rules::kinds::{API_SERVICE, data_lost_with};
use crate::engine::rules::order::deletion_rank;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::Event;

pub(crate) struct Pruner<'a> {
    pub cx: &'a Context,
    /// Without one, it only tells what would be deleted.
    pub writer: Option<&'a Writer>,
    pub others: OtherAddons<'a>,
}

/// What to do about objects that would take data with them. No rollback brings that back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Data {
    LeaveForLater,
    Delete,
}

impl Pruner<'_> {
    /// Prunes what a release drops.
    pub async fn prune(&self, progress: &mut Progress, data: Data) -> Result<(), Error> {
        let Progress { set, deletions, .. } = progress;
        let addon = &set.intent.addon.id;
        if deletions.is_none() {
            // A dead aggregated API that is itself due for pruning can be why the listing failed.
            let mut apis = Query::of(&set.intent);
            apis.rules.retain(|rule| (rule.group.as_str(), rule.kind.as_str()) == API_SERVICE);
            let first = deletions.insert(Deletion::of_all(candidates::of(self.cx, apis).await?));
            self.delete_all(addon, first, data).await?;
            for (version, group) in first.iter().filter_map(|api| api.candidate.id.name.split_once('.')) {
                self.cx.discovery.forget(&format!("{group}/{version}"));
            }
            let mut rest = candidates::of(self.cx, Query::of(&set.intent)).await?;
            rest.retain(|candidate| candidate.id.group_kind() != API_SERVICE);
            first.extend(Deletion::of_all(rest));
        }
        self.delete_all(addon, deletions.get_or_insert_default(), data).await
    }

    /// Decides the open ones of `deletions`, which are sorted by rank. It stops after a rank in which one fails.
    pub async fn delete_all(&self, addon: &AddonId, deletions: &mut [Deletion], data: Data) -> Result<(), Error> {
        let mut spared = Vec::new();
        for rank in deletions.chunk_by_mut(same_rank) {
            let open: Vec<_> = rank.iter_mut().filter(|deletion| deletion.fate.is_none()).collect();
            each(self.cx.api.concurrency(), open, |deletion| self.delete(addon, deletion, &spared, data)).await;
            for Deletion { candidate, fate } in rank {
                match fate {
                    Some(Fate::Failed(error)) => return Err(error.clone()),
                    Some(Fate::Spared(_)) => spared.push(candidate.id.clone()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Decides one deletion, by the object as it is now and not as it was listed.
    pub async fn delete(&self, addon: &AddonId, deletion: &mut Deletion, spared: &[ObjectRef], data: Data) {
        let candidate = &deletion.candidate;
        let fate = self.delete_unless_protected(addon, candidate, spared, data).await;
        deletion.fate = fate.unwrap_or_else(|error| Some(Fate::Failed(error.on_object(&candidate.id))));
        if let Some(report) = deletion.report().filter(|_| self.writer.is_some()) {
            self.cx.emit(Event::ObjectFinished { addon: &addon.name, report: &report });
        }
    }

    async fn delete_unless_protected(
        &self,
        addon: &AddonId,
        candidate: &Candidate,
        spared: &[ObjectRef],
        data: Data,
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
        if data == Data::LeaveForLater && lost.is_some() {
            return Ok(None);
        }
        let declarations = self.others.declarations(self.cx).await?;
        if let Some(reason) = declarations.protection(addon, &target) {
            return spare(reason);
        }
        if let Some(gap) = declarations.gap.clone().filter(|_| lost.is_some()) {
            return Err(gap);
        }
        if let Some(writer) = self.writer {
            writer.delete(&path, &target.metadata.uid).await?;
        }
        Ok(Some(Fate::Deleted))
    }
}

fn same_rank(one: &Deletion, other: &Deletion) -> bool {
    deletion_rank(&one.candidate.id) == deletion_rank(&other.candidate.id)
}
