//! Which workloads would go on running with configuration that a release has replaced?

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::backends::is_workload;
use crate::engine::model::{ChangeSet, ObjectChange};
use crate::identity::ObjectRef;
use crate::json::text;
use crate::manifest::{Object, configuration_of};
use crate::report::{Risk, RiskKind};
use crate::text::listed;

/// On a pod template, it names the last release that changed the pods' configuration.
const RESTART_MARK: &str = "channels/config-release";

pub(crate) fn is_configuration(id: &ObjectRef) -> bool {
    matches!(id.group_kind(), ("", "ConfigMap" | "Secret"))
}

/// The ConfigMaps and Secrets that the pods of a workload read. Other objects have none.
pub(crate) fn read_by(workload: &Object) -> Vec<ObjectRef> {
    if !is_workload(&workload.id) {
        return Vec::new();
    }
    let (manifest, namespace) = (workload.value(), workload.id.namespace.as_deref());
    let references = configuration_of(&manifest["spec"]["template"]["spec"]).into_iter();
    let mut found: Vec<_> = references.map(|it| ObjectRef::new("v1", it.kind, namespace, it.name)).collect();
    found.sort();
    found.dedup();
    found
}

/// What pods get from a ConfigMap or Secret, however its manifest spells that.
pub(crate) fn contents(object: &Value) -> BTreeMap<&str, String> {
    let entries = |field| object[field].as_object().into_iter().flatten().map(|(key, it)| (key.as_str(), text(it)));
    let stored = entries("data").chain(entries("binaryData")).map(|(key, value)| (key, value.to_owned()));
    stored.chain(entries("stringData").map(|(key, value)| (key, BASE64_STANDARD.encode(value)))).collect()
}

pub(crate) fn restart_mark(workload: &Value) -> Option<&str> {
    workload["spec"]["template"]["metadata"]["annotations"][RESTART_MARK].as_str()
}

pub(crate) fn set_restart_mark(workload: &mut Value, mark: &str) {
    json_patch::merge(workload, &json!({"spec": {"template": {"metadata": {"annotations": {RESTART_MARK: mark}}}}}));
}

/// The workloads whose pods `set` leaves as they are, each with its configuration that `set` changes.
pub(crate) fn unread(set: &ChangeSet) -> Vec<(ObjectRef, Vec<ObjectRef>)> {
    let changed = set.changes.iter().filter(|one| one.changes_data);
    let mut changed: Vec<_> = changed.map(|one| &one.object.id).collect();
    changed.sort();
    let keeps_pods = |one: &&ObjectChange| !changed.is_empty() && one.pod_change.is_some_and(|it| !it.changes_template);
    let with_changed = |one: &ObjectChange| {
        let mut read = read_by(&one.object);
        read.retain(|id| changed.binary_search(&id).is_ok());
        (!read.is_empty()).then(|| (one.object.id.clone(), read))
    };
    set.changes.iter().filter(keeps_pods).filter_map(with_changed).collect()
}

pub(crate) fn risk(workload: ObjectRef, configuration: &[ObjectRef]) -> Risk {
    let message = format!("{} would change, and its pods would not restart", listed(configuration, 3));
    Risk { object: Some(workload), ..Risk::new(RiskKind::UnreadConfig, message) }
}

/// What to tell a person about a workload that has not read `configuration`.
pub(crate) fn advice(addon: &str, configuration: &[ObjectRef]) -> String {
    format!(
        "its pods are older than the change to {}, and need a restart unless they reload it: `channels restart {addon}`",
        listed(configuration, 3)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_has_the_same_contents_as_text_and_as_base64() {
        let [text, encoded] = [json!({"stringData": {"key": "a"}}), json!({"data": {"key": "YQ=="}, "type": "Opaque"})];
        assert_eq!(contents(&text), contents(&encoded));
        assert_ne!(contents(&text), contents(&json!({"data": {"key": "Yg=="}})));
    }
}
