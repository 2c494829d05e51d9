//! Helm's hooks. `helm template` prints them among a chart's other objects, although Helm creates each only at its own
//! event: <https://github.com/helm/helm/issues/12621>.

use super::Object;
use crate::text::shortened;

const ANNOTATION: &str = "helm.sh/hook";
/// The last is Helm 2's.
const WHILE_APPLYING: [&str; 5] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];
/// The last two are Helm 2's.
const AT_OTHER_TIMES: [&str; 7] =
    ["pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure"];

/// The events at which Helm would create an object.
pub(crate) struct Hook(Vec<String>);

impl Hook {
    pub fn of(object: &Object) -> Option<Self> {
        if !object.mentions(ANNOTATION) {
            return None;
        }
        let value = object.value();
        let events = value["metadata"]["annotations"][ANNOTATION].as_str()?.split(',');
        Some(Self(events.map(|event| event.trim().to_lowercase()).collect()))
    }

    /// Why the object is never applied, if it is only for a test, a deletion or a rollback.
    pub fn reason_to_leave_out(&self) -> Option<String> {
        let is_left_out = self.has_any(&AT_OTHER_TIMES) && !self.has_any(&WHILE_APPLYING);
        is_left_out.then(|| format!("it is a Helm hook for {}, so it is never applied", self.events()))
    }

    /// What to know of a hook that is applied, although Helm would also run it for a test, a deletion or a rollback.
    pub fn caveat(&self) -> Option<String> {
        let is_mixed = self.has_any(&AT_OTHER_TIMES) && self.has_any(&WHILE_APPLYING);
        is_mixed.then(|| format!("it is a Helm hook for {}, and is applied like any other object", self.events()))
    }

    /// Either of the two, for the author of a manifest.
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

pub(crate) fn is_left_out(object: &Object) -> bool {
    Hook::of(object).is_some_and(|hook| hook.reason_to_leave_out().is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_hook_for_no_install_or_upgrade_is_left_out() {
        for (events, left_out, has_caveat) in [
            ("pre-delete", true, false),
            (" Test , post-rollback", true, false),
            ("test-success,unknown", true, false),
            ("pre-install, pre-delete", false, true),
            ("post-install,post-upgrade", false, false),
            ("crd-install", false, false),
            ("", false, false),
        ] {
            let metadata = json!({"name": "a", "annotations": {ANNOTATION: events}});
            let object = Object::from_value(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap();
            assert_eq!(is_left_out(&object), left_out, "{events}");
            assert_eq!(Hook::of(&object).unwrap().caveat().is_some(), has_caveat, "{events}");
        }
    }

    #[test]
    fn a_mention_elsewhere_makes_no_hook() {
        let metadata = json!({"name": "a", "annotations": {"helm.sh/hook-weight": "1"}});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {ANNOTATION: "test"}});
        assert!(Hook::of(&Object::from_value(object).unwrap()).is_none());
    }
}
