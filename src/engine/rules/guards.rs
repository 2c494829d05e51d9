//! Every reason not to delete an object.

use std::collections::{BTreeSet, HashMap};

use crate::cluster::{Metadata, PRUNE_ANNOTATION};
use crate::engine::rules::kinds::{DEFINITION, NAMESPACE, holds_data};
use crate::identity::{ObjectKey, ObjectRef};
use crate::ownership::Role;

use crate::channel::ADDON_LABEL;

/// Why an object is taken to be an addon's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grounds {
    /// A prune block names its kind.
    pub kind_is_named: bool,
    /// A prune block names PersistentVolumeClaim.
    pub claims_are_named: bool,
    /// The addon declared it, or selects it by the very label that names an addon.
    pub label_is_vouched_for: bool,
}

/// What the addons in a cluster lay claim to.
#[derive(Debug, Default)]
pub(crate) struct Declarations {
    names: BTreeSet<String>,
    declared: HashMap<ObjectKey, Vec<String>>,
    /// By namespace and by API group, one addon that has something there.
    namespaces: HashMap<String, String>,
    groups: HashMap<(String, String), String>,
}

impl Declarations {
    pub fn add_addon(&mut self, addon: &str, record_namespace: &str) {
        self.names.insert(addon.into());
        self.namespaces.entry(record_namespace.into()).or_insert_with(|| addon.into());
    }

    pub fn add_object(&mut self, addon: &str, object: &ObjectRef) {
        // A manifest may give a cluster-scoped object a namespace.
        for key in [ObjectKey { namespace: None, ..object.key() }, object.key()] {
            let addons = self.declared.entry(key).or_default();
            if addons.last().is_none_or(|last| last != addon) {
                addons.push(addon.into());
            }
        }
        if let Some(namespace) = &object.namespace {
            self.namespaces.entry(namespace.clone()).or_insert_with(|| addon.into());
        }
        self.groups.entry((object.group().into(), object.kind.clone())).or_insert_with(|| addon.into());
    }

    /// Why the object has to stay for an addon's sake. For a CRD, `defines` is its group and kind.
    pub fn protect(
        &self,
        addon: &str,
        id: &ObjectRef,
        live: &Metadata,
        grounds: Grounds,
        defines: Option<(&str, &str)>,
    ) -> Option<String> {
        if let Some(other) = self.declared.get(&id.key()).and_then(|addons| addons.first()) {
            return Some(format!("the addon {other} declares it"));
        }
        let label = live.labels.get(ADDON_LABEL).filter(|label| *label != addon);
        if let Some(other) = label.filter(|label| self.names.contains(*label) || !grounds.label_is_vouched_for) {
            return Some(format!("it is labelled for the addon {other}"));
        }
        match id.group_kind() {
            NAMESPACE => {
                self.namespaces.get(&id.name).map(|user| format!("the addon {user} has objects or its record in it"))
            }
            DEFINITION => {
                let user = defines.and_then(|(group, kind)| self.groups.get(&(group.into(), kind.into())));
                user.map(|user| format!("the addon {user} has resources of its kind"))
            }
            _ => None,
        }
    }
}

/// Why the object has to stay, as far as it tells itself.
pub(crate) fn protect(id: &ObjectRef, live: &Metadata, grounds: Grounds) -> Option<String> {
    let by_installer = |writer: &crate::cluster::ManagedFieldsEntry| {
        Role::of(&writer.manager, &writer.operation, &writer.subresource).may_be_installer()
    };
    if live.annotations.get(PRUNE_ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        Some(format!("it is annotated {PRUNE_ANNOTATION}: \"false\""))
    } else if let Some(owner) = live.owner_references.iter().find(|owner| owner.controller) {
        Some(format!("it is controlled by {} {}", owner.kind, owner.name))
    } else if let Some(writer) = live.managed_fields.first().filter(|_| !live.managed_fields.iter().any(by_installer)) {
        // Operators and controllers copy labels.
        Some(format!("it was written by {}, and never by an installer of addons", writer.manager))
    } else if holds_data(id) && !grounds.kind_is_named {
        Some(format!("data would go with it, and no prune block names the kind {}", id.kind))
    } else {
        None
    }
}

/// Whether deleting `container` would delete `other`. For a CRD, `defines` is its group and kind.
pub(crate) fn contains(container: &ObjectRef, defines: Option<(&str, &str)>, other: &ObjectRef) -> bool {
    container.group_kind() == NAMESPACE && other.namespace.as_ref() == Some(&container.name)
        || defines == Some(other.group_kind())
}
