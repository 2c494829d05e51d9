//! Can this refusal be cured, and by what?
//!
//! A refusal is the reason why an object cannot be applied now. It is cured if something else that the pass does makes
//! the server accept the object, such as creating its Namespace.

use std::collections::HashSet;
use std::time::Duration;

use backon::ExponentialBuilder;
use serde_json::Value;

use super::backends::is_binding;
use super::kinds::{ADMISSION, API_SERVICE, CRD, NAMESPACE, RBAC, SERVICE, data_kind, interceptor_names, is_built_in};
use crate::cluster::{Class, Failure, ForbiddenBy, Resource};
use crate::engine::model::{Change, ChangeSet, ObjectChange, Refusal};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::json::items;
use crate::manifest::{Object, share_an_address};

/// Kinds whose objects the server names in its error when they are why it forbids another object.
const NAMED_IN_REFUSALS: [(&str, &str); 2] = [("", "ResourceQuota"), ("scheduling.k8s.io", "PriorityClass")];

/// What the pass has done or will do that may bear on a refusal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evidence<'a> {
    /// The objects that the pass creates, changes or deletes, and for which [`governs`] is true.
    pub changing: &'a [ObjectRef],
    /// Whether a Service of the object's own addon gives up an address that the object asks for.
    pub frees_address: bool,
    /// The webhooks and policies of the object's own addon.
    pub own_interceptors: &'a [String],
    /// Whether the object's own addon has the APIService for its kind.
    pub is_own_api: bool,
    /// Whether the pass has begun to write.
    pub has_written: bool,
    /// Whether the pass has written the CRD of the object's kind.
    pub is_redefined: bool,
    /// Whether the pass has deleted an object that was in the way.
    pub has_unblocked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cure {
    /// Another object of the pass: a Namespace, a Role, a quota, a CRD, a webhook's rules or pods.
    OtherObjects,
    /// Waiting for the server to pick up a CRD's new schema.
    NewSchema,
    /// Waiting for the server to start serving a new kind.
    NewKind,
    /// Waiting for the server to notice that a blocking object has been deleted.
    Deletion,
}

/// What in this pass could cure the refusal. `None` means that it is final.
pub(crate) fn cure(object: &ObjectRef, refusal: &Refusal, evidence: Evidence<'_>) -> Option<Cure> {
    use Class::*;
    // Operators create CRDs when they start, so a custom kind may come without the pass showing it.
    let may_be_served = !is_built_in(object.group()) || evidence.has_written;
    let failure = match refusal {
        Refusal::Server(failure) => failure,
        Refusal::NotServed => return may_be_served.then_some(Cure::OtherObjects),
        Refusal::BeingDeleted => return Some(Cure::OtherObjects),
        Refusal::Final(_) => return None,
    };
    let is_its_namespace =
        |other: &ObjectRef| other.group_kind() == NAMESPACE && object.namespace.as_ref() == Some(&other.name);
    let bears_on_it = |other: &ObjectRef| {
        let is_in_scope = other.namespace.is_none() || other.namespace == object.namespace;
        match failure.forbidden_by() {
            ForbiddenBy::Authorization => is_in_scope && other.group() == RBAC,
            ForbiddenBy::Quota(name) => is_in_scope && other.kind == "ResourceQuota" && other.name == name,
            ForbiddenBy::Admission => {
                is_its_namespace(other)
                    || is_in_scope
                        && (other.kind == "LimitRange" || other.group() != RBAC && failure.mentions(&other.name))
            }
        }
    };
    let is_curable = match &failure.class {
        NotFound if evidence.is_redefined => return Some(Cure::NewKind),
        Malformed | Invalid | Unmergeable if evidence.is_redefined => return Some(Cure::NewSchema),
        AddressTaken | Forbidden | WebhookDown(_) | Denied(_) if evidence.has_unblocked => return Some(Cure::Deletion),
        // Once the pass has begun to write, a retry costs nothing, and one of the server's caches may just be behind.
        AddressTaken | Forbidden | NotFound | Denied(_) if evidence.has_written => true,
        Forbidden => evidence.changing.iter().any(|other| other != object && bears_on_it(other)),
        NotFound if failure.lacks_namespace() => evidence.changing.iter().any(is_its_namespace),
        // For a user who may not bind every role, the server looks the binding's role up.
        NotFound if is_binding(object) => {
            evidence.changing.iter().any(|other| other.group() == RBAC && !is_binding(other))
        }
        NotFound => may_be_served,
        AddressTaken => evidence.frees_address,
        Denied(name) => evidence.own_interceptors.contains(name),
        // The release may be what mends the network.
        WebhookDown(_) => true,
        Overloaded => evidence.is_own_api,
        _ => false,
    };
    is_curable.then_some(Cure::OtherObjects)
}

/// Whether an object of this kind can be why the server forbids another.
pub(crate) fn governs(id: &ObjectRef) -> bool {
    let kinds =
        ["Namespace", "ResourceQuota", "LimitRange", "ServiceAccount", "PriorityClass", "RuntimeClass", "StorageClass"];
    id.group() == RBAC || is_built_in(id.group()) && kinds.contains(&id.kind.as_str())
}

impl Cure {
    /// How long it may take to have its effect.
    pub fn patience(self) -> Duration {
        Duration::from_secs(match self {
            // This covers the lag of the server's own caches.
            Self::OtherObjects => 2,
            Self::NewSchema => 4,
            // With several API servers, a new CRD alone takes five seconds to be served:
            // https://github.com/kubernetes/kubernetes/pull/63068
            Self::NewKind | Self::Deletion => 15,
        })
    }
}

/// The pauses before a refused object is tried again.
pub(crate) const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times();

/// Whether one of `own`, an addon's objects, is the APIService that serves `object`.
pub(crate) fn is_own_api<'a>(object: &ObjectRef, mut own: impl Iterator<Item = &'a ObjectRef>) -> bool {
    let Some((group, version)) = object.api_version.split_once('/') else { return false };
    own.any(|id| id.group_kind() == API_SERVICE && id.name == format!("{version}.{group}"))
}

/// Whether an object of this kind can be the reason why another is refused.
pub(crate) fn can_block(id: &ObjectRef) -> bool {
    id.group_kind() == SERVICE || id.group() == ADMISSION || NAMED_IN_REFUSALS.contains(&id.group_kind())
}

/// Whether deleting `blocker`, which is `live`, would cure the refusal of `object`.
pub(crate) fn is_blocked_by(object: &Object, refusal: &Refusal, blocker: &ObjectRef, live: &Value) -> bool {
    let Refusal::Server(failure) = refusal else { return false };
    match (&failure.class, blocker.group_kind()) {
        (Class::AddressTaken, SERVICE) => share_an_address(&object.value(), live),
        (Class::WebhookDown(name) | Class::Denied(name), (ADMISSION, _)) => {
            interceptor_names(live).any(|it| it == name)
        }
        (Class::Forbidden, kind) if NAMED_IN_REFUSALS.contains(&kind) => {
            blocker.namespace == object.id.namespace && failure.mentions(&blocker.name)
        }
        _ => false,
    }
}

/// Whether `webhook`, which is down, stops blocking requests once its configuration `live` is replaced by `manifest`,
/// or is deleted if that is `None`.
pub(crate) fn disarms(live: &Value, manifest: Option<&Value>, webhook: &str) -> bool {
    let blocks = |configuration: &Value| {
        items(&configuration["webhooks"]).any(|it| it["name"] == webhook && it["failurePolicy"] != "Ignore")
    };
    blocks(live) && !manifest.is_some_and(blocks)
}

/// The kinds whose CRDs are about to change. Dry runs of their resources were checked against the old schema, so their
/// results cannot be trusted.
pub(crate) fn redefined_kinds(sets: &[ChangeSet]) -> Vec<Resource> {
    let groups: HashSet<_> = sets.iter().flat_map(|set| set.intent.work.release.ids()).map(ObjectRef::group).collect();
    let is_changing = |crd: &&ObjectChange| {
        crd.object.id.group_kind() == CRD
            && crd.object.id.name.split_once('.').is_some_and(|(_, group)| groups.contains(group))
            && !matches!(&crd.change, Change::Planned(plan) if !plan.changes_content())
    };
    let mut kinds = Vec::new();
    for set in sets {
        let changing = set.changes.iter().filter(is_changing);
        let own: Vec<_> = changing.flat_map(|crd| Resource::defined_by(&crd.object.json())).collect();
        // A release that is refused for another reason will change no CRD.
        if set.refusals().all(|(id, _)| own.iter().any(|resource| resource.group_kind() == id.group_kind())) {
            kinds.extend(own);
        }
    }
    kinds
}

/// Whether a half-applied release could break something that is already in the cluster. That is so if the addon has a
/// record, or if existing objects would be changed or pruned.
pub(crate) fn has_something_to_lose(set: &ChangeSet) -> bool {
    let would_change = |one: &ObjectChange| {
        one.exists == Some(true) && matches!(&one.change, Change::Planned(plan) if plan.changes_content())
    };
    set.intent.addon.record.is_some()
        || set.changes.iter().any(would_change)
        || set.deletions.as_ref().is_some_and(|candidates| !candidates.is_empty())
}

/// Whether a rollback has to skip the object, since no option or retry could restore it. Examples are a CRD with a new
/// storage version, an expanded claim, an API version that is no longer served, and old values that a policy denies.
///
/// In an automatic rollback (`is_unattended`), nobody is there to pass `--recreate` or fix anything. So any object
/// whose change is refused is skipped, and the rest is still rolled back.
pub(crate) fn cannot_go_back(id: &ObjectRef, refusal: &Refusal, is_unattended: bool) -> bool {
    if is_unattended && is_of_the_change(refusal) {
        return true;
    }
    match refusal {
        Refusal::NotServed | Refusal::Server(Failure { class: Class::Denied(_), .. }) => true,
        Refusal::Final(error) => error.kind() == ErrorKind::Immutable && data_kind(id) == Some(id.group_kind()),
        Refusal::Server(failure) if data_kind(id).is_some() => {
            failure.class == Class::Invalid
                || failure.class == Class::Forbidden && failure.forbidden_by() == ForbiddenBy::Admission
        }
        _ => false,
    }
}

/// Whether the server refuses this particular change, and not our access or the kind. An existing object can then be
/// left as it is.
pub(crate) fn is_of_the_change(refusal: &Refusal) -> bool {
    match refusal {
        Refusal::Final(error) => matches!(error.kind(), ErrorKind::Immutable | ErrorKind::Rejected),
        Refusal::Server(failure) if failure.class == Class::Forbidden => {
            failure.forbidden_by() != ForbiddenBy::Authorization
        }
        Refusal::Server(failure) => matches!(failure.class, Class::Invalid | Class::Denied(_)),
        Refusal::NotServed | Refusal::BeingDeleted => false,
    }
}

/// Whether the refusal stops even a first install, which otherwise applies every object that is valid.
pub(crate) fn stops_a_first_install(refusal: &Refusal) -> bool {
    // If the server did not answer, we cannot know whether existing objects are at risk.
    refusal.is_transient() || matches!(refusal, Refusal::Final(error) if error.kind() == ErrorKind::InvalidFile)
}

/// The error to report for an addon with these refusals: one that is likely to be the cause of the others.
pub(crate) fn most_telling<'a>(refusals: impl Iterator<Item = (&'a ObjectRef, &'a Refusal)>) -> Option<Error> {
    let errors = refusals.map(|(id, refusal)| {
        (cure(id, refusal, Evidence { has_written: true, ..Evidence::default() }).is_some(), refusal.to_error(id))
    });
    errors.min_by_key(|(is_curable, error)| (*is_curable, error.is_retryable())).map(|(_, error)| error)
}

/// The error for an upgrade that these refusals stop before its first write.
pub(crate) fn stopping_error(set: &ChangeSet) -> Option<Error> {
    let error = most_telling(set.refusals())?;
    // A dry run does not see what the dry runs before it would have written.
    let is_denied = |(_, refusal): (_, &Refusal)| matches!(refusal.class(), Some(Class::Denied(_)));
    let has_other_changes = set.changes.iter().any(|one| !one.is_idle() && !matches!(one.change, Change::Refused(_)));
    if has_other_changes && set.refusals().all(is_denied) {
        return Some(error.with_hint(
            "Change the manifest, or the policy that denies it. If the denial depends on other objects of this \
             release, apply those first with --allow-partial",
        ));
    }
    Some(error)
}

pub(crate) fn is_of_a_webhook(failure: &Failure) -> bool {
    matches!(failure.class, Class::Denied(_) | Class::WebhookDown(_))
}
