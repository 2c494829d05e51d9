//! What may be written to find out whether a release cures a denial by somebody else's webhook or policy.

use super::kinds::{RBAC, data_kind, intercepts};
use crate::channel::Record;
use crate::cluster::Class;
use crate::engine::model::{Candidate, Change, ChangeSet, ObjectChange, Plan, Refusal};
use crate::health::has_pods;
use crate::identity::ObjectRef;

/// The seconds before a failed experiment is repeated. A change in the denial's text cannot be the trigger, as that
/// text may differ on every request.
const PAUSE: i64 = 3600;

/// The three steps, after each of which a dry run shows whether the denial has ended.
pub(crate) struct Steps<'a> {
    /// The release's new ServiceAccounts, roles, bindings, ConfigMaps and Secrets.
    pub create: Vec<&'a ObjectChange>,
    /// The release's accepted changes to other objects of a kind that was denied.
    pub change: Vec<&'a ObjectChange>,
    /// What is due for pruning, and is named in a denial.
    pub delete: Vec<&'a Candidate>,
}

impl<'a> Steps<'a> {
    /// `None` unless denials are all that stops the change set, and there is something to try.
    pub fn of(set: &'a ChangeSet) -> Option<Self> {
        let denial = |(id, refusal): (&'a ObjectRef, &'a Refusal)| match refusal {
            Refusal::Server(failure) if matches!(failure.class, Class::Denied(_)) => Some((id, failure)),
            _ => None,
        };
        let denials: Option<Vec<_>> = set.refusals().map(denial).collect();
        let denials = denials.filter(|denials| set.error.is_some() && !denials.is_empty())?;
        let is_prerequisite = |one: &&ObjectChange| {
            matches!(one.change, Change::Planned(Plan::Create))
                && matches!(one.object.id.group_kind(), ("", "ServiceAccount" | "ConfigMap" | "Secret") | (RBAC, _))
        };
        let is_sibling = |one: &&ObjectChange| {
            matches!(one.change, Change::Planned(Plan::Update { changes_content: true, .. }))
                && denials.iter().any(|(denied, _)| denied.group_kind() == one.object.id.group_kind())
                && is_harmless(&one.object.id)
        };
        let is_named = |it: &&Candidate| {
            // A denial also names the denied object and its namespace. Another object that happens to have one of those
            // names is not meant. Objects with finalizers are excluded: a finalizer may tear down something external,
            // such as a load balancer, and that cannot be undone.
            is_harmless(&it.id)
                && !it.has_finalizers
                && denials.iter().any(|(denied, denial)| {
                    denial.mentions(&it.id.name)
                        && (it.id.group_kind() == denied.group_kind()
                            || it.id.name != denied.name && denied.namespace.as_ref() != Some(&it.id.name))
                })
        };
        let steps = Self {
            create: set.changes.iter().filter(is_prerequisite).collect(),
            change: set.changes.iter().filter(is_sibling).collect(),
            delete: set.deletions.iter().flatten().filter(is_named).collect(),
        };
        (steps.objects().count() > 0).then_some(steps)
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectRef> {
        let written = self.create.iter().chain(&self.change).map(|one| &one.object.id);
        written.chain(self.delete.iter().map(|candidate| &candidate.id))
    }
}

fn is_harmless(id: &ObjectRef) -> bool {
    let is_workload = has_pods(id.group_kind()) || matches!(id.group_kind(), ("", "Pod") | ("batch", "CronJob"));
    !is_workload && data_kind(id).is_none() && !intercepts(id)
}

/// Whether to run the experiment for `release`. `failed` is the release whose experiment last failed, and when.
pub(crate) fn is_due_again(failed: Option<&(Record, i64)>, release: &Record, now: i64) -> bool {
    failed.is_none_or(|(failed, time)| !failed.same_release(release) || now.saturating_sub(*time) >= PAUSE)
}
