//! Checks the fields that every object needs, and removes those that the API server or a controller should set.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use serde_json::{Map, Value};

use crate::identity::ObjectRef;
use crate::text::shortened;

/// Where client-side `kubectl apply` keeps the manifest that it applied.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Where the API server counts the changes to a DaemonSet's pod template.
pub(crate) const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

const SERVER_SET: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Go's decoder does not mind stray bits in the last character.
const GO_BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// What is wrong with an object, and at which keys. It never holds a value.
pub(super) struct Defect {
    pub path: Vec<String>,
    pub message: String,
    pub hint: Option<&'static str>,
}

fn defect(path: &[&str], problem: &str, hint: Option<&'static str>) -> Defect {
    let message = format!("{} {problem}", shortened(&path.join("."), 400));
    Defect { path: path.iter().map(|&key| key.into()).collect(), message, hint }
}

pub(super) fn normalise(object: &mut Value) -> Result<ObjectRef, Defect> {
    let id = identify(object)?;
    check_text_map(object, &["metadata", "labels"])?;
    check_text_map(object, &["metadata", "annotations"])?;
    if object["metadata"]["uid"].as_str().is_some_and(|uid| !uid.is_empty()) {
        drop_traces_of_export(object, &id);
    }
    drop_server_state(object, &id);
    match id.group_kind() {
        ("", "Service") => drop_blank_addresses(object),
        ("", "PersistentVolumeClaim") => drop_blanks(object, "/spec", &["volumeName"]),
        ("", "Pod") => drop_blanks(object, "/spec", &["nodeName"]),
        ("", "ConfigMap") => check_text_map(object, &["data"])?,
        ("", "Secret") => fold_string_data(object)?,
        // A controller writes these rules, and an apply would wipe them each time:
        // <https://github.com/kubernetes/website/pull/56495>.
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", &["rules"]);
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
            for webhook in webhooks.into_iter().flatten() {
                drop_dummy_ca(webhook, "/clientConfig");
            }
        }
        ("apiextensions.k8s.io", _) => drop_dummy_ca(object, "/spec/conversion/webhook/clientConfig"),
        ("apiregistration.k8s.io", _) => drop_dummy_ca(object, "/spec"),
        _ => {}
    }
    Ok(id)
}

fn identify(object: &Value) -> Result<ObjectRef, Defect> {
    let required = |path, hint| identifier(object, path)?.ok_or_else(|| defect(path, "is missing", hint));
    let kind = required(&["kind"], None)?;
    let api_version = required(&["apiVersion"], None)?;
    let has_prefix = object["metadata"].get("generateName").is_some();
    let hint = has_prefix.then_some("An object with only generateName cannot be applied");
    let name = required(&["metadata", "name"], hint)?;
    let namespace = identifier(object, &["metadata", "namespace"])?;
    Ok(ObjectRef::new(api_version, kind, namespace, name))
}

/// Reads the kind, apiVersion, name or namespace at `path`. These become part of request URLs, so any text that could
/// address a different resource is refused.
fn identifier<'v>(object: &'v Value, path: &[&str]) -> Result<Option<&'v str>, Defect> {
    let text = match at(object, path) {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::String(text) => text,
        other => return Err(not_text(path, other)),
    };
    if text.contains("{{") || text.contains("${") {
        return Err(defect(path, "holds an unrendered template", Some("Render the file first")));
    }
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))
    };
    let valid = match path {
        [_, "name"] => {
            !text.contains(|c: char| matches!(c, '/' | '%') || c.is_control()) && !matches!(text.as_str(), "." | "..")
        }
        ["apiVersion"] => text.splitn(2, '/').all(is_word),
        _ => is_word(text),
    };
    if valid { Ok(Some(text)) } else { Err(defect(path, "has characters that Kubernetes does not allow there", None)) }
}

/// Checks that `path` holds a map of strings, and removes it if it is null.
///
/// A null value in it becomes the empty string, as it would on the server. Applying the null would lose the map's other
/// keys: <https://github.com/kubernetes/kubernetes/issues/129176>.
fn check_text_map(object: &mut Value, path: &[&str]) -> Result<(), Defect> {
    let pointer: String = path.iter().map(|key| format!("/{key}")).collect();
    match object.pointer_mut(&pointer) {
        Some(Value::Object(map)) => map.values_mut().filter(|it| it.is_null()).for_each(|it| *it = "".into()),
        Some(Value::Null) => remove(object, pointer.rsplit_once('/').unwrap_or_default().0, &path[path.len() - 1..]),
        _ => {}
    }
    match at(object, path) {
        Value::Null => Ok(()),
        Value::Object(map) => match map.iter().find(|(_, value)| !value.is_string()) {
            Some((key, value)) => Err(not_text(&[path, &[key]].concat(), value)),
            None => Ok(()),
        },
        _ => Err(defect(path, "must be a mapping", None)),
    }
}

fn not_text(path: &[&str], value: &Value) -> Defect {
    match value {
        Value::Bool(_) => defect(path, "must be text, but reads as true or false", Some("Put it in quotes")),
        Value::Number(_) => defect(path, "must be text, but reads as a number", Some("Put it in quotes")),
        _ => defect(path, "must be text, not a list or mapping", None),
    }
}

fn drop_server_state(object: &mut Value, id: &ObjectRef) {
    remove(object, "", &["status"]);
    remove(object, "/metadata", &SERVER_SET);
    remove(object, "/metadata/annotations", &[LAST_APPLIED]);
    if id.namespace.is_none() {
        remove(object, "/metadata", &["namespace"]);
    }
    if matches!(id.group(), "apps" | "batch") {
        for template in ["/spec/template", "/spec/jobTemplate", "/spec/jobTemplate/spec/template"] {
            remove(object, &format!("{template}/metadata"), &["creationTimestamp"]);
        }
    }
}

/// Removes, from an exported object, the fields that only make sense in the cluster that it came from. With an
/// ownerReference to an object there, the garbage collector would delete it at once.
fn drop_traces_of_export(object: &mut Value, id: &ObjectRef) {
    remove(object, "/metadata", &["ownerReferences"]);
    let counters = ["deployment.kubernetes.io/revision", TEMPLATE_GENERATION];
    remove(object, "/metadata/annotations", &counters);
    if id.group_kind() == ("batch", "Job") && object["spec"]["manualSelector"] != true {
        remove(object, "/spec", &["selector"]);
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            remove(object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
    }
}

/// Moves a Secret's `stringData` into `data`. The server stores only `data`, so a key applied through `stringData`
/// could never be removed again: <https://github.com/kubernetes/kubernetes/issues/108008>.
fn fold_string_data(secret: &mut Value) -> Result<(), Defect> {
    check_text_map(secret, &["data"])?;
    check_text_map(secret, &["stringData"])?;
    if let Some(Value::Object(plain)) = secret.as_object_mut().and_then(|secret| secret.remove("stringData")) {
        for (key, value) in plain {
            secret["data"][key] = STANDARD.encode(value.as_str().unwrap_or_default()).into();
        }
    }
    let mut data = secret["data"].as_object().into_iter().flat_map(Map::iter);
    match data.find(|(_, value)| from_base64(value).is_none()) {
        Some((key, _)) => Err(defect(&["data", key], "is not base64", Some("Plain text goes under stringData"))),
        None => Ok(()),
    }
}

/// Removes a blank cluster IP or node port. Charts leave these blank to let the API server allocate them.
fn drop_blank_addresses(service: &mut Value) {
    drop_blanks(service, "/spec", &["clusterIP", "healthCheckNodePort"]);
    let ports = service.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        drop_blanks(port, "", &["nodePort"]);
    }
}

fn drop_blanks(object: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(parent) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        parent.retain(|key, value| !keys.contains(&key.as_str()) || !(value.is_null() || *value == "" || *value == 0));
    }
}

/// Removes a `caBundle` that holds no certificate. Generators write a placeholder, such as a newline, where a CA
/// injector will put the real one.
fn drop_dummy_ca(object: &mut Value, parent: &str) {
    let Some(bundle) = object.pointer(parent).and_then(|parent| parent.get("caBundle")) else { return };
    let is_dummy = match (from_base64(bundle), bundle.as_str()) {
        (Some(decoded), _) => !String::from_utf8_lossy(&decoded).contains("-----BEGIN"),
        // A certificate that is not encoded, or is cut off, is a mistake which the server has to report.
        (None, Some(text)) => !text.contains("-----BEGIN") && !text.contains("LS0tLS1CRUdJT"),
        (None, None) => false,
    };
    if is_dummy {
        remove(object, parent, &["caBundle"]);
    }
}

fn from_base64(value: &Value) -> Option<Vec<u8>> {
    let text = if value.is_null() { "" } else { value.as_str()? };
    GO_BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

fn at<'v>(object: &'v Value, path: &[&str]) -> &'v Value {
    path.iter().fold(object, |value, key| &value[key])
}

fn remove(object: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(parent) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        for &key in keys {
            parent.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, mut body: Value) -> Value {
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (api_version.into(), kind.into(), "a".into());
        body
    }

    #[track_caller]
    fn assert_becomes(api_version: &str, kind: &str, body: Value, expected: Value) {
        let mut actual = object(api_version, kind, body);
        assert!(normalise(&mut actual).is_ok());
        assert_eq!(actual, object(api_version, kind, expected));
    }

    #[test]
    fn server_state_goes_and_other_nulls_stay() {
        let owners = json!([{"uid": "meant"}]);
        let body = json!({
            "metadata": {"namespace": "", "resourceVersion": "0", "creationTimestamp": null, "ownerReferences": owners},
            "spec": {"template": {"metadata": {"creationTimestamp": null}, "spec": {"nodeSelector": null}}},
            "status": {},
        });
        let spec = json!({"template": {"metadata": {}, "spec": {"nodeSelector": null}}});
        assert_becomes("apps/v1", "DaemonSet", body, json!({"metadata": {"ownerReferences": owners}, "spec": spec}));
    }

    #[test]
    fn an_export_loses_its_ties_to_the_other_cluster() {
        let labels = json!({"batch.kubernetes.io/controller-uid": "1", "app": "a"});
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}", "note": "kept"});
        let body = json!({
            "metadata": {"uid": "1", "managedFields": [], "ownerReferences": [{"uid": "2"}], "annotations": annotations},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}},
        });
        let spec = json!({"template": {"metadata": {"labels": {"app": "a"}}}});
        assert_becomes("batch/v1", "Job", body, json!({"metadata": {"annotations": {"note": "kept"}}, "spec": spec}));
    }

    #[test]
    fn string_data_is_folded_over_data() {
        let body = json!({"data": {"both": "b2xk", "wrapped": "b2\nxk"}, "stringData": {"both": "new", "empty": null}});
        assert_becomes("v1", "Secret", body, json!({"data": {"both": "bmV3", "wrapped": "b2\nxk", "empty": ""}}));
    }

    #[test]
    fn placeholders_are_left_to_their_controllers() {
        let real = STANDARD.encode("-----BEGIN CERTIFICATE-----");
        let hooks = |bundles: [Value; 3]| json!({"webhooks": bundles.map(|config| json!({"clientConfig": config}))});
        let before = hooks([json!("Cg=="), Value::Null, json!(real)].map(|bundle| json!({"caBundle": bundle})));
        let after = hooks([json!({}), json!({}), json!({"caBundle": real})]);
        assert_becomes("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", before, after);
        assert_becomes(
            "apiregistration.k8s.io/v1",
            "APIService",
            json!({"spec": {"caBundle": ""}}),
            json!({"spec": {}}),
        );

        let crd = |config: Value| json!({"spec": {"conversion": {"webhook": {"clientConfig": config}}}});
        let dummy = crd(json!({"caBundle": "XG4="}));
        assert_becomes("apiextensions.k8s.io/v1", "CustomResourceDefinition", dummy, crd(json!({})));

        for (text, stays) in
            [("${CA_BUNDLE}", false), ("-----BEGIN CERTIFICATE-----", true), ("LS0tLS1CRUdJTiB!", true)]
        {
            let (before, kind) = (crd(json!({"caBundle": text})), "CustomResourceDefinition");
            assert_becomes(
                "apiextensions.k8s.io/v1",
                kind,
                before.clone(),
                if stays { before } else { crd(json!({})) },
            );
        }

        let rbac = "rbac.authorization.k8s.io/v1";
        assert_becomes(
            rbac,
            "ClusterRole",
            json!({"aggregationRule": {}, "rules": []}),
            json!({"aggregationRule": {}}),
        );
        assert_becomes(rbac, "ClusterRole", json!({"rules": []}), json!({"rules": []}));
    }

    #[test]
    fn a_bad_value_of_a_secret_is_named_by_its_key_alone() {
        for (body, expected) in [
            (json!({"data": {"pin": 4711}}), "data.pin must be text, but reads as a number"),
            (json!({"data": {"word": "hunter2!"}}), "data.word is not base64"),
            (json!({"stringData": {"list": ["hunter2"]}}), "stringData.list must be text, not a list or mapping"),
            (json!({"stringData": "hunter2"}), "stringData must be a mapping"),
        ] {
            assert_eq!(normalise(&mut object("v1", "Secret", body)).err().unwrap().message, expected);
        }
    }
}
