//! May this object be deleted? [`judge`] answers for a prune, a rollback and `remove` alike.
//!
//! A deletion needs proof of three things: the object is the addon's, somebody meant it to go, and nothing needs it.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::kinds::{CLAIM, CRD, NAMESPACE, data_lost_with};
use super::order::is_used_by_pods;
use crate::channel::ADDON_LABEL;
use crate::cluster::{ManagedFieldsEntry, Metadata, PRUNE_ANNOTATION, REQUEST_TIMEOUT};
use crate::engine::model::{AddonId, Candidate, DataConsent, Provenance, PruneScope};
use crate::identity::{ObjectKey, ObjectRef};
use crate::json::items;
use crate::manifest::LAST_APPLIED;
use crate::ownership::{APPLIER, Role, strangers_key};

/// The API server refuses to delete these.
const PERMANENT_NAMESPACES: [&str; 3] = ["default", "kube-public", "kube-system"];
/// The field managers of Helm, Flux and Argo CD.
const OTHER_INSTALLERS: [&str; 4] = ["helm", "helm-controller", "kustomize-controller", "argocd-controller"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DeleteDecision {
    Delete,
    /// With the reason.
    Spare(String),
    /// It is spared because the API server calls it, for this reason. `remove` then deletes nothing at all.
    SpareBackend(String),
    /// It may go once the release is healthy, or once something else has gone.
    Later,
    /// It may go once no running pod uses it.
    InUse,
}

/// A candidate, as it is just before its deletion.
pub(crate) struct LiveCandidate<'a> {
    pub addon: &'a AddonId,
    pub candidate: &'a Candidate,
    pub live: &'a Value,
    pub metadata: &'a Metadata,
    pub scope: PruneScope,
}

/// What may need the object. Adding to this never turns a decision into `Delete`, so a caller can first ask with the
/// default, and read the rest only for an object that would then be deleted.
#[derive(Default)]
pub(crate) struct Needs<'a> {
    pub addons: Option<&'a Declarations>,
    /// What the same prune has spared so far.
    pub spared: &'a [ObjectRef],
    /// For a StatefulSet, the PersistentVolumeClaims in its namespace.
    pub claims: Vec<Metadata>,
    /// For a Namespace or CRD.
    pub contents: Contents,
    /// The webhooks, APIServices and CRDs for which it answers.
    pub callers: Callers,
    pub users: Users,
}

/// The running pods that use the object.
#[derive(Default)]
pub(crate) enum Users {
    #[default]
    None,
    Some,
    /// With the cause.
    Unknown(String),
}

#[derive(Default)]
pub(crate) enum Contents {
    /// Nothing for which [`is_foreign`] is true.
    #[default]
    Own,
    Foreign(ObjectRef),
    /// With the cause.
    Unknown(String),
}

#[derive(Default)]
pub(crate) enum Callers {
    #[default]
    None,
    /// All of them are due to be deleted later in this prune.
    Leaving,
    Staying(ObjectRef),
    /// With the cause.
    Unknown(String),
}

pub(crate) fn judge(object: &LiveCandidate<'_>, needs: &Needs<'_>) -> DeleteDecision {
    let LiveCandidate { candidate: Candidate { id, .. }, live, scope, .. } = object;
    let objection = why_not_the_addons(object, needs.addons)
        .or_else(|| why_not_meant(object))
        .or_else(|| why_needed(object, needs));
    if let Some(reason) = objection {
        return DeleteDecision::Spare(reason);
    }
    let is_too_early = match scope {
        PruneScope::NeitherDataNorWhatPodsUse => data_lost_with(id, live).is_some() || is_used_by_pods(id),
        PruneScope::NoData => data_lost_with(id, live).is_some(),
        PruneScope::Everything => false,
    };
    match (&needs.callers, &needs.users) {
        (Callers::Staying(caller), _) => DeleteDecision::SpareBackend(format!("{caller} stays, and fails without it")),
        (Callers::Unknown(cause), _) => DeleteDecision::SpareBackend(format!("a webhook may need it: {cause}")),
        (Callers::Leaving, _) => DeleteDecision::Later,
        _ if is_too_early => DeleteDecision::Later,
        (_, Users::Unknown(cause)) => DeleteDecision::Spare(format!("a running pod may use it: {cause}")),
        (_, Users::Some) => DeleteDecision::InUse,
        (_, Users::None) => DeleteDecision::Delete,
    }
}

// The first rule: it is the addon's.

fn why_not_the_addons(object: &LiveCandidate<'_>, addons: Option<&Declarations>) -> Option<String> {
    let LiveCandidate { addon, candidate, live, metadata, .. } = object;
    let Candidate { id, selector, provenance, .. } = candidate;
    if let Some(reason) = why_not_installed(id, metadata, provenance) {
        return Some(reason);
    }
    if selector.as_ref().is_some_and(|selector| !selector.matches(&metadata.labels)) {
        return Some("its labels no longer match".into());
    }
    if let Some(installer) = later_installer(metadata) {
        return Some(format!("{installer} has installed it since"));
    }
    if let Some(key) = strangers_key(live) {
        return Some(format!("somebody else keeps the key {key} in it"));
    }
    let addons = addons?;
    if let Some(applied) = addons.applied.get(&metadata.uid) {
        return Some(format!("it is the same object as {applied}, at {}", applied.api_version));
    }
    let label = metadata.labels.get(ADDON_LABEL)?;
    if *label == addon.name {
        let AddonId { name, namespace } = addons.unknown.get(label)?;
        return Some(format!("it may belong to {namespace}/{name}, a record whose objects are unknown"));
    }
    // An addon that was renamed may still declare its old label, or select by it.
    let is_old_name =
        !addons.names.contains(label) && selector.as_ref().is_none_or(|selector| selector.gives_value(ADDON_LABEL));
    (!is_old_name).then(|| format!("it is labelled for the addon {label}"))
}

/// Another program that installs whole objects, if it has written this one after we last did.
fn later_installer(metadata: &Metadata) -> Option<&str> {
    let ours = metadata.managed_fields.iter().find(|entry| entry.manager == APPLIER)?.written()?;
    let mut others = metadata.managed_fields.iter().filter(|it| OTHER_INSTALLERS.contains(&it.manager.as_str()));
    // Times are in whole seconds. In a tie, the label tells whose it is.
    let earliest = if metadata.labels.contains_key(ADDON_LABEL) { ours.saturating_add(1) } else { ours };
    others.find(|entry| entry.written() >= Some(earliest)).map(|entry| entry.manager.as_str())
}

/// Why the object's metadata does not show that an installer of the addon wrote it. Its labels prove nothing, since
/// people and controllers copy those along with an object.
pub(crate) fn why_not_installed(id: &ObjectRef, metadata: &Metadata, provenance: &Provenance) -> Option<String> {
    if let Some(owner) = metadata.owner_references.iter().find(|owner| owner.controller) {
        return Some(format!("it is controlled by {} {}", owner.kind, owner.name));
    }
    let managers = &metadata.managed_fields;
    let may_be_installer =
        |it: &ManagedFieldsEntry| Role::of(&it.manager, &it.operation, &it.subresource).may_be_installer();
    if let Some(first) = managers.first()
        && !managers.iter().any(may_be_installer)
    {
        return Some(format!("it was written by {}, and never by an installer of addons", first.manager));
    }
    // An object that was restored from a backup looks like a copy too, and may have lost its managedFields.
    let is_written = provenance.written.contains(&id.key());
    if is_copy(metadata) && !is_written {
        return Some("it is a copy of another object".into());
    }
    // Under the name and label of one of the addon's objects, it is that object, even if a person has made it anew.
    let is_remade = is_written && (managers.is_empty() || metadata.labels.contains_key(ADDON_LABEL));
    if is_remade || managers.iter().any(|entry| entry.manager == APPLIER) {
        return None;
    }
    // kOps once installed addons with kubectl, but never after this program came.
    let is_newer = provenance.since.is_some_and(|since| metadata.created() >= since);
    is_newer.then(|| "somebody made it after the addon was installed".into())
}

/// Whether it carries another object's managedFields, or kubectl made it from an export of another object.
fn is_copy(metadata: &Metadata) -> bool {
    // The server stamps a managedFields entry before admission, and `creationTimestamp` after it. So a new object's own
    // entry may be older than the object, by up to the request timeout.
    let earliest = metadata.created().saturating_sub(REQUEST_TIMEOUT);
    let predates_it =
        |entry: &ManagedFieldsEntry| entry.manager == APPLIER && entry.written().is_some_and(|it| it < earliest);
    let applied: Option<Value> =
        metadata.annotations.get(LAST_APPLIED).and_then(|text| serde_json::from_str(text).ok());
    let exported_uid = applied.as_ref().and_then(|applied| applied["metadata"]["uid"].as_str());
    metadata.managed_fields.iter().any(predates_it) || exported_uid.is_some_and(|uid| uid != metadata.uid)
}

// The second rule: somebody meant it to go. A release that may be a mistake is refused before it has any candidates:
// see `channel::check_empty_is_meant` and `rules::channel_conflict`.

fn why_not_meant(LiveCandidate { candidate, live, metadata, .. }: &LiveCandidate<'_>) -> Option<String> {
    if let Some((key, value)) = opt_out(metadata) {
        return Some(format!("it is annotated {key}: \"{value}\""));
    }
    let (_, kind) = data_lost_with(&candidate.id, live)?;
    match candidate.data {
        DataConsent::Given => None,
        DataConsent::KindNotNamed => Some(format!("data would go with it, and no prune block names the kind {kind}")),
        DataConsent::PredatesRelease => {
            Some("data would go with it, and it may have been there before the release that is rolled back".into())
        }
    }
}

/// The annotation by which an object asks never to be deleted: ours, or the one that a Helm chart uses.
pub(crate) fn opt_out(object: &Metadata) -> Option<(&'static str, &'static str)> {
    let has = |(key, value): &(&str, &str)| {
        object.annotations.get(*key).is_some_and(|it| it.trim().eq_ignore_ascii_case(value))
    };
    [(PRUNE_ANNOTATION, "false"), ("helm.sh/resource-policy", "keep")].into_iter().find(has)
}

// The third rule: nothing needs it.

fn why_needed(object: &LiveCandidate<'_>, needs: &Needs<'_>) -> Option<String> {
    let id = &object.candidate.id;
    if id.group_kind() == NAMESPACE && PERMANENT_NAMESPACES.contains(&id.name.as_str()) {
        return Some("Kubernetes needs it".into());
    }
    if let Some(inside) = needs.spared.iter().find(|other| object.contains(other)) {
        return Some(format!("{inside}, which is spared, would go with it"));
    }
    if let Some(reason) = needs.addons.and_then(|addons| addons.why_needed(object)) {
        return Some(reason);
    }
    let must_stay = |claim: &&Metadata| opt_out(claim).is_some() || claim.created() < object.metadata.created();
    if let Some(claim) = needs.claims.iter().filter(|claim| object.has_claim(claim)).find(must_stay) {
        return Some(format!("the claim {}, which is older or is annotated to stay, would go with it", claim.name));
    }
    match &needs.contents {
        Contents::Own => None,
        Contents::Foreign(inside) => Some(format!("{inside} would go with it, and is not the addon's to delete")),
        Contents::Unknown(cause) => Some(format!("what would go with it is unknown: {cause}")),
    }
}

/// Whether `item`, which is in the Namespace or CRD `container`, is neither Kubernetes' own nor the addon's to delete.
/// `kinds` are all the kinds that the container can hold.
pub(crate) fn is_foreign(container: &LiveCandidate<'_>, kinds: &[&str], id: &ObjectRef, item: &Metadata) -> bool {
    let provenance = &container.candidate.provenance;
    if item.deletion_timestamp.is_some() {
        return false;
    }
    if opt_out(item).is_some() {
        return true;
    }
    let is_linked =
        provenance.written.contains(&id.key()) || item.labels.get(ADDON_LABEL) == Some(&container.addon.name);
    if is_linked && why_not_installed(id, item, provenance).is_none() {
        return false;
    }
    // What a controller made for an owner shares that owner's fate. A claim is the exception, because it holds data.
    let is_derived = item.owner_references.iter().any(|owner| {
        let is_it = |key: &ObjectKey| key.kind == owner.kind && key.name == owner.name;
        kinds.contains(&owner.kind.as_str()) || owner.controller && provenance.written.iter().any(is_it)
    });
    id.group_kind() == CLAIM || !is_derived && !is_kubernetes_own(id, item)
}

/// What Kubernetes puts into every Namespace, or keeps there for a short while.
fn is_kubernetes_own(id: &ObjectRef, item: &Metadata) -> bool {
    let is_by_controllers = item.managed_fields.iter().all(|entry| entry.manager == "kube-controller-manager");
    match id.group_kind() {
        ("", "ServiceAccount") => id.name == "default",
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        ("", "Secret") => is_by_controllers && item.annotations.contains_key("kubernetes.io/service-account.name"),
        ("", "Endpoints") => is_by_controllers,
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease") => true,
        _ => false,
    }
}

impl LiveCandidate<'_> {
    pub fn defined_kind(&self) -> Option<(&str, &str)> {
        if self.candidate.id.group_kind() != CRD {
            return None;
        }
        let spec = &self.live["spec"];
        spec["group"].as_str().zip(spec["names"]["kind"].as_str())
    }

    fn contains(&self, other: &ObjectRef) -> bool {
        let id = &self.candidate.id;
        id.group_kind() == NAMESPACE && other.namespace.as_ref() == Some(&id.name)
            || self.defined_kind() == Some(other.group_kind())
    }

    /// The controller names a claim after its template, the StatefulSet and the pod's ordinal.
    fn has_claim(&self, claim: &Metadata) -> bool {
        let Some((stem, _)) = claim.name.rsplit_once('-') else { return false };
        let mut templates =
            items(&self.live["spec"]["volumeClaimTemplates"]).filter_map(|it| it["metadata"]["name"].as_str());
        templates.any(|template| stem == format!("{template}-{}", self.metadata.name))
    }
}

/// What the addons in a cluster declare. Each map names one of the addons that use the object, Namespace or kind.
#[derive(Debug, Default)]
pub(crate) struct Declarations {
    /// By UID, the objects of the releases that are being applied. Two API groups may serve one stored object.
    pub applied: HashMap<String, ObjectRef>,
    names: BTreeSet<String>,
    /// The addons whose manifests are unknown, so that their objects can be recognised only by the addon label.
    unknown: HashMap<String, AddonId>,
    objects: HashMap<ObjectKey, AddonId>,
    namespaces: HashMap<String, AddonId>,
    kinds: HashMap<(String, String), AddonId>,
}

impl Declarations {
    pub fn add<'a>(&mut self, addon: &AddonId, objects: impl IntoIterator<Item = &'a ObjectRef>) {
        self.names.insert(addon.name.clone());
        self.namespaces.entry(addon.namespace.clone()).or_insert_with(|| addon.clone());
        for object in objects {
            // A manifest may give a cluster-scoped object a namespace.
            for key in [ObjectKey { namespace: None, ..object.key() }, object.key()] {
                self.objects.entry(key).or_insert_with(|| addon.clone());
            }
            if let Some(namespace) = &object.namespace {
                self.namespaces.entry(namespace.clone()).or_insert_with(|| addon.clone());
            }
            self.kinds.entry((object.group().into(), object.kind.clone())).or_insert_with(|| addon.clone());
        }
    }

    pub fn add_unknown(&mut self, addon: &AddonId) {
        self.add(addon, []);
        self.unknown.insert(addon.name.clone(), addon.clone());
    }

    fn why_needed(&self, object: &LiveCandidate<'_>) -> Option<String> {
        let id = &object.candidate.id;
        if let Some(other) = self.objects.get(&id.key()) {
            return Some(format!("the addon {other} declares it"));
        }
        if id.group_kind() == NAMESPACE {
            return Some(format!("the addon {} has objects or its record in it", self.namespaces.get(&id.name)?));
        }
        let (group, kind) = object.defined_kind()?;
        Some(format!("the addon {} has resources of its kind", self.kinds.get(&(group.into(), kind.into()))?))
    }
}
