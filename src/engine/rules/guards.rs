//! May this object be deleted? These are the guards of a prune, a removal, a rollback and a recreation alike.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::kinds::{CRD, NAMESPACE, RBAC, data_lost_with};
use crate::channel::ADDON_LABEL;
use crate::cluster::{Metadata, PRUNE_ANNOTATION};
use crate::engine::model::{AddonId, Candidate, DataConsent, RecreateConsent};
use crate::error::Error;
use crate::identity::{ObjectKey, ObjectRef};
use crate::ownership::{APPLIER, Role};

const RECREATE_ANNOTATION: &str = "channels/recreate";

/// A candidate, as it is just before its deletion.
pub(crate) struct Target<'a> {
    pub candidate: &'a Candidate,
    pub live: &'a Value,
    pub metadata: &'a Metadata,
    /// If it is a StatefulSet whose PersistentVolumeClaims are deleted with it, all the claims in its namespace.
    pub claims: &'a [Metadata],
}

impl Target<'_> {
    /// The reason to spare it, if the object itself gives one, or if it contains an object that was `spared` earlier.
    pub fn protection(&self, spared: &[ObjectRef]) -> Option<String> {
        let Self { candidate, live, metadata, .. } = self;
        let managers = &metadata.managed_fields;
        let was_installed = managers
            .iter()
            .any(|entry| Role::of(&entry.manager, &entry.operation, &entry.subresource).may_be_installer());
        if let Some((key, value)) = opt_out(metadata) {
            return Some(format!("it is annotated {key}: \"{value}\""));
        }
        if let Some(owner) = metadata.owner_references.iter().find(|owner| owner.controller) {
            return Some(format!("it is controlled by {} {}", owner.kind, owner.name));
        }
        // Operators and controllers copy labels onto their own objects, so a matching label does not make it the
        // addon's.
        if let Some(first) = managers.first().filter(|_| !was_installed) {
            return Some(format!("it was written by {}, and never by an installer of addons", first.manager));
        }
        if candidate.is_stray && !managers.is_empty() && managers.iter().all(|entry| entry.manager != APPLIER) {
            return Some("somebody else has made it anew".into());
        }
        match (data_lost_with(&candidate.id, live), candidate.data) {
            (Some((_, kind)), DataConsent::KindNotNamed) => {
                return Some(format!("data would go with it, and no prune block names the kind {kind}"));
            }
            (Some(_), DataConsent::PredatesRelease) => {
                return Some(
                    "data would go with it, and it may have been there before the release that is rolled back".into(),
                );
            }
            _ => {}
        }
        let is_older = |claim: &Metadata| claim.creation_timestamp < metadata.creation_timestamp;
        if let Some(claim) = self.own_claims().find(|claim| opt_out(claim).is_some() || is_older(claim)) {
            return Some(format!("the claim {}, which is older or is annotated to stay, would go with it", claim.name));
        }
        if let Some(inside) = spared.iter().find(|other| self.contains(other)) {
            return Some(format!("{inside}, which is spared, would go with it"));
        }
        let is_selected = candidate.selector.as_ref().is_none_or(|selector| selector.matches(&metadata.labels));
        (!is_selected).then(|| "its labels no longer match".into())
    }

    /// The controller names a claim after its template, the StatefulSet and the pod's ordinal.
    fn own_claims(&self) -> impl Iterator<Item = &Metadata> {
        let templates = self.live["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
        let stems: Vec<_> = templates
            .filter_map(|it| Some(format!("{}-{}", it["metadata"]["name"].as_str()?, self.metadata.name)))
            .collect();
        self.claims
            .iter()
            .filter(move |claim| claim.name.rsplit_once('-').is_some_and(|(stem, _)| stems.iter().any(|it| it == stem)))
    }

    fn contains(&self, other: &ObjectRef) -> bool {
        let id = &self.candidate.id;
        id.group_kind() == NAMESPACE && other.namespace.as_ref() == Some(&id.name)
            || self.defined_kind() == Some(other.group_kind())
    }

    pub fn defined_kind(&self) -> Option<(&str, &str)> {
        let spec = &self.live["spec"];
        spec["group"].as_str().zip(spec["names"]["kind"].as_str()).filter(|_| self.candidate.id.group_kind() == CRD)
    }
}

/// The annotation by which an object asks never to be deleted: ours, or the one that a Helm chart uses.
pub(crate) fn opt_out(object: &Metadata) -> Option<(&'static str, &'static str)> {
    let has = |(key, value): &(&str, &str)| {
        object.annotations.get(*key).is_some_and(|it| it.trim().eq_ignore_ascii_case(value))
    };
    [(PRUNE_ANNOTATION, "false"), ("helm.sh/resource-policy", "keep")].into_iter().find(has)
}

/// What the addons in a cluster declare. Each map names one of the addons that use the object, Namespace or kind.
#[derive(Debug, Default)]
pub(crate) struct Declarations {
    /// Set if an addon could not be read, and so may declare more than is listed here. No data is deleted then.
    pub gap: Option<Error>,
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

    /// The reason to spare the target, which `addon` is about to delete, if an addon may still need it.
    pub fn protection(&self, addon: &AddonId, target: &Target<'_>) -> Option<String> {
        let Candidate { id, selector, .. } = target.candidate;
        if let Some(other) = self.objects.get(&id.key()) {
            return Some(format!("the addon {other} declares it"));
        }
        if let Some(label) = target.metadata.labels.get(ADDON_LABEL) {
            // An addon that was renamed may still declare its old label, or select by it.
            let is_vouched_for = selector.as_ref().is_none_or(|selector| selector.gives_value(ADDON_LABEL));
            if let Some(AddonId { name, namespace }) = self.unknown.get(label).filter(|other| other.name == addon.name)
            {
                return Some(format!("it may belong to {namespace}/{name}, a record whose objects are unknown"));
            }
            if *label != addon.name && (self.names.contains(label) || !is_vouched_for) {
                return Some(format!("it is labelled for the addon {label}"));
            }
        }
        if let Some(user) = self.namespaces.get(&id.name).filter(|_| id.group_kind() == NAMESPACE) {
            return Some(format!("the addon {user} has objects or its record in it"));
        }
        let (group, kind) = target.defined_kind()?;
        let user = self.kinds.get(&(group.into(), kind.into()))?;
        Some(format!("the addon {user} has resources of its kind"))
    }
}

/// What to tell the user if `live` may not be deleted to make way for `manifest`.
pub(crate) fn forbids_recreating(
    id: &ObjectRef,
    live: &Value,
    manifest: &Value,
    consent: RecreateConsent,
) -> Option<String> {
    let never =
        |why| format!("It is never recreated, as {why}: keep the field as it is, or replace the object yourself");
    if data_lost_with(id, live).is_some() {
        return Some(never("data would go with it"));
    }
    if !live["metadata"]["finalizers"][0].is_null() {
        return Some(never("it has a finalizer"));
    }
    let opts_in = |object: &Value| object["metadata"]["annotations"][RECREATE_ANNOTATION] == "true";
    // A binding is nothing but its manifest, and cannot be pointed at another role in place.
    let is_allowed = matches!(id.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
        || opts_in(manifest)
        || consent == RecreateConsent::Caller
        || consent == RecreateConsent::LiveObject && opts_in(live);
    (!is_allowed).then(|| {
        format!(
            "If the object is the addon's and may be deleted and made anew, \
             annotate it {RECREATE_ANNOTATION}: \"true\" in the manifest, or pass --recreate"
        )
    })
}
