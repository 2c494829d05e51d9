//! Helm's hooks. `helm template` prints them among a chart's other objects, although Helm creates each only at its own
//! event: <https://github.com/helm/helm/issues/12621>.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::text::shortened;

pub(super) const ANNOTATION: &str = "helm.sh/hook";
/// The events of an install or upgrade. `crd-install` exists only in Helm 2.
const WHILE_APPLYING: [&str; 5] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];
/// All other events. `test-success` and `test-failure` come from Helm 2.
const AT_OTHER_TIMES: [&str; 7] =
    ["pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure"];

/// The events at which Helm would create an object.
pub(crate) struct Hook(Vec<String>);

impl Hook {
    pub fn in_value(object: &Value) -> Option<Self> {
        object["metadata"]["annotations"][ANNOTATION].as_str().map(Self::parse)
    }

    /// Whether `object` is a hook that Helm deletes at one of these `times`.
    pub fn is_deleted_at(object: &Value, times: &[&str]) -> bool {
        let policies = object["metadata"]["annotations"]["helm.sh/hook-delete-policy"].as_str().map(Self::parse);
        let policies = policies.filter(|it| !it.0.is_empty()).unwrap_or_else(|| Self::parse("before-hook-creation"));
        Self::in_value(object).is_some() && policies.has_any(times)
    }

    pub fn in_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        annotations.get(ANNOTATION).map(|events| Self::parse(events))
    }

    fn parse(events: &str) -> Self {
        Self(events.split(',').map(|event| event.trim().to_lowercase()).filter(|event| !event.is_empty()).collect())
    }

    /// Whether the hook is never applied, because it is only for a test, a deletion or a rollback.
    pub fn is_left_out(&self) -> bool {
        self.has_any(&AT_OTHER_TIMES) && !self.has_any(&WHILE_APPLYING)
    }

    pub fn is_for_rollback(&self) -> bool {
        self.has_any(&["pre-rollback", "post-rollback"])
    }

    pub fn reason_to_leave_out(&self) -> Option<String> {
        self.is_left_out().then(|| format!("it is a Helm hook for {}, so it is never applied", self.events()))
    }

    /// A warning for a hook that is applied although one of its events is neither an install nor an upgrade.
    pub fn caveat(&self) -> Option<String> {
        let has_other_event = self.0.iter().any(|event| !WHILE_APPLYING.contains(&event.as_str()));
        let caveat = || format!("it is a Helm hook for {}, and is applied like any other object", self.events());
        (has_other_event && !self.is_left_out()).then(caveat)
    }

    /// What to tell the manifest's author about this hook: why it is left out, or else its caveat.
    pub fn remark(&self) -> Option<String> {
        self.reason_to_leave_out().or_else(|| self.caveat())
    }

    fn has_any(&self, events: &[&str]) -> bool {
        self.0.iter().any(|event| events.contains(&event.as_str()))
    }

    fn events(&self) -> String {
        shortened(&self.0.join(", "), 200).into_owned()
    }
}

/// Gives the name `PREFIX*` to a hook that is never applied and has only `generateName`, so that it passes validation
/// and can be reported. Helm leaves the real name to the API server.
pub(super) fn name_if_left_out(object: &mut Value) {
    let is_nameless = Hook::in_value(object).is_some_and(|it| it.is_left_out()) && object["metadata"]["name"].is_null();
    if is_nameless && let Some(prefix) = object["metadata"]["generateName"].as_str() {
        object["metadata"]["name"] = format!("{prefix}*").into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::Object;

    #[test]
    fn only_a_hook_for_no_install_or_upgrade_is_left_out() {
        for (events, left_out, has_caveat) in [
            ("pre-delete", true, false),
            (" Test , post-rollback", true, false),
            ("test-success,unknown", true, false),
            ("pre-install, pre-delete", false, true),
            ("post-install,post-upgrade", false, false),
            ("crd-install", false, false),
            ("predelete", false, true),
            ("", false, false),
        ] {
            let metadata = json!({"name": "a", "annotations": {ANNOTATION: events}});
            let object = Object::from_value(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap();
            assert_eq!(object.is_left_out(), left_out, "{events}");
            assert_eq!(object.hook().unwrap().caveat().is_some(), has_caveat, "{events}");
        }
    }

    #[test]
    fn a_mention_elsewhere_makes_no_hook() {
        let metadata = json!({"name": "a", "annotations": {"helm.sh/hook-weight": "1"}});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {ANNOTATION: "test"}});
        assert!(Object::from_value(object).unwrap().hook().is_none());
    }
}
