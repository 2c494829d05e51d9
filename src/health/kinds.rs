//! The health rule for each kind.

use serde_json::Value;

use super::conditions::{Verdict, condition, described, is_outdated, lag, unobserved};
use super::pod::Pod;
use super::workload;
use crate::json::{items, text};
use crate::text::listed;

/// Built-in API groups whose kinds are healthy as soon as they exist, apart from those that have a [`rule`].
const HEALTHY_BY_EXISTING: [&str; 12] = [
    "",
    "admissionregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "coordination.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

fn rule(group_kind: (&str, &str)) -> Option<fn(&Value) -> Verdict> {
    Some(match group_kind {
        ("", "PersistentVolumeClaim") => claim,
        ("", "Pod") => bare_pod,
        ("apps", "DaemonSet") => workload::daemon_set,
        ("apps", "Deployment") => workload::deployment,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set,
        ("apps", "StatefulSet") => workload::stateful_set,
        ("batch", "Job") => workload::job,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("apiregistration.k8s.io", "APIService") => api_service,
        _ => return None,
    })
}

/// Whether an object of this kind has nothing to wait for once it is written.
pub(crate) fn is_healthy_by_existing(group_kind: (&str, &str)) -> bool {
    rule(group_kind).is_none() && HEALTHY_BY_EXISTING.contains(&group_kind.0)
}

/// Judges an object's health from its status. The kind is a separate argument because the items of a list response lack
/// theirs.
pub(crate) fn assess(group_kind: (&str, &str), object: &Value) -> Verdict {
    if object["metadata"]["deletionTimestamp"].is_string() && !expires(group_kind, object) {
        let finalizers = listed(items(&object["metadata"]["finalizers"]).map(text), 3);
        let waits =
            if finalizers.is_empty() { String::new() } else { format!(", and waits for the finalizer {finalizers}") };
        Verdict::Progressing(format!("it is being deleted{waits}"))
    } else if is_healthy_by_existing(group_kind) {
        Verdict::Healthy
    } else if lag(object, &object["status"]).is_some_and(|lag| lag != 0)
        || rule(group_kind).is_none() && has_outdated_condition(group_kind.0, object)
    {
        unobserved()
    } else if let Some(reconciling) = current(object, "Reconciling") {
        Verdict::Progressing(described(reconciling))
    } else if let Some(stall) = stall(object) {
        Verdict::Failed(described(stall))
    } else {
        rule(group_kind).map_or_else(|| custom(group_kind.0, object), |rule| rule(object))
    }
}

/// The condition in which a controller says that it has given up. The controller withdraws it if things improve.
pub(super) fn stall(object: &Value) -> Option<&Value> {
    let overdue =
        condition(object, "Progressing", "False").filter(|found| found["reason"] == "ProgressDeadlineExceeded");
    overdue.or_else(|| current(object, "Stalled"))
}

/// The condition `name`, if it is `True` and does not describe an earlier generation.
fn current<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    condition(object, name, "True").filter(|found| !is_outdated(object, found))
}

/// Whether the condition that would decide is of an earlier generation, and so says nothing of an upgrade:
/// <https://github.com/argoproj/argo-cd/issues/23578>.
fn has_outdated_condition(group: &str, object: &Value) -> bool {
    let ready = readiness(group, object).max_by_key(|found| is_outdated(object, found));
    let deciding = ready.or(condition(object, "Reconciling", "True")).or(condition(object, "Stalled", "True"));
    let has_fresher = current(object, "Reconciling")
        .or(current(object, "Stalled"))
        .is_some_and(|it| it["observedGeneration"].is_i64());
    deciding.is_some_and(|deciding| is_outdated(object, deciding)) && !has_fresher
}

/// A caveat about an object that counts as healthy, such as a Deployment that is paused.
pub(crate) fn note(group_kind: (&str, &str), object: &Value) -> Option<String> {
    match group_kind {
        ("apps", "Deployment") => workload::pause_note(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => condition(object, "NamesAccepted", "False")
            .map(|refusal| format!("it is still served under its old names: {}", described(refusal))),
        ("", "PersistentVolumeClaim") if object["status"]["phase"] != "Bound" => {
            Some("it is bound once a pod uses it".into())
        }
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => {
            let has_address = !object["status"]["loadBalancer"]["ingress"][0].is_null()
                || !object["spec"]["externalIPs"][0].is_null();
            (!has_address).then(|| "its load balancer has no address yet".into())
        }
        _ => None,
    }
}

/// The StorageClass of a pending claim for which the scheduler has chosen no Node.
pub(crate) fn class_of_unused_claim<'a>(group_kind: (&str, &str), claim: &'a Value) -> Option<&'a str> {
    let annotations = &claim["metadata"]["annotations"];
    let spec = &claim["spec"];
    let is_unused = group_kind == ("", "PersistentVolumeClaim")
        && claim["status"]["phase"] == "Pending"
        && claim["metadata"]["deletionTimestamp"].is_null()
        && annotations["volume.kubernetes.io/selected-node"].is_null()
        && text(&spec["volumeName"]).is_empty();
    if !is_unused {
        return None;
    }
    let class = annotations["volume.beta.kubernetes.io/storage-class"].as_str().or(spec["storageClassName"].as_str());
    class.filter(|class| !class.is_empty())
}

/// Whether the cluster deletes the object once its work is done, so that its absence is no fault.
pub(crate) fn expires(group_kind: (&str, &str), object: &Value) -> bool {
    group_kind == ("batch", "Job") && object["spec"]["ttlSecondsAfterFinished"].is_number()
}

/// The rule for kinds without one of their own.
fn custom(group: &str, object: &Value) -> Verdict {
    let unready = readiness(group, object).find(|found| found["status"] == "False" || found["status"] == "Unknown");
    unready.map_or(Verdict::Healthy, |unready| Verdict::Progressing(described(unready)))
}

/// The conditions that say whether a custom resource works. Others have no agreed meaning, and may be false when all is
/// well: <https://github.com/kubernetes/kops/issues/16148>.
fn readiness<'a>(group: &str, object: &'a Value) -> impl Iterator<Item = &'a Value> {
    let is_gateway_api = group == "gateway.networking.k8s.io";
    items(&object["status"]["conditions"]).filter(move |found| match text(&found["type"]) {
        "Ready" => true,
        "Available" | "Healthy" => found["status"] != "Unknown",
        "Accepted" | "Programmed" => is_gateway_api,
        _ => false,
    })
}

fn claim(claim: &Value) -> Verdict {
    match text(&claim["status"]["phase"]) {
        "Bound" => Verdict::Healthy,
        "Lost" => Verdict::Failed("its volume is lost".into()),
        _ => Verdict::Progressing("it is not bound".into()),
    }
}

/// kstatus fails a pod as soon as it is in a crash loop. Many run well after a few restarts, so here it counts as
/// progressing.
fn bare_pod(pod: &Value) -> Verdict {
    if pod["status"]["phase"] == "Failed" {
        return Verdict::Failed("it has ended with a failure".into());
    }
    let pod = Pod::from(pod);
    if pod.ready || pod.finished { Verdict::Healthy } else { Verdict::Progressing("it is not ready".into()) }
}

/// An established CRD is served, even if a new name of it is refused:
/// <https://github.com/kubernetes/kops/issues/18461>.
fn definition(crd: &Value) -> Verdict {
    if condition(crd, "Established", "True").is_some() {
        return Verdict::Healthy;
    }
    let refused = condition(crd, "Established", "False").filter(|found| found["reason"] != "Installing");
    match condition(crd, "NamesAccepted", "False").or(refused) {
        Some(refusal) => Verdict::Failed(described(refusal)),
        None => Verdict::Progressing("it is not established".into()),
    }
}

fn api_service(service: &Value) -> Verdict {
    match condition(service, "Available", "False") {
        Some(unavailable) => Verdict::Progressing(described(unavailable)),
        None if condition(service, "Available", "True").is_some() => Verdict::Healthy,
        None => Verdict::Progressing("it is not available".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const WIDGET: (&str, &str) = ("example.org", "Widget");

    fn with_conditions(conditions: &[(&str, &str, &str)]) -> Value {
        let each =
            conditions.iter().map(|(name, status, reason)| json!({"type": name, "status": status, "reason": reason}));
        json!({"status": {"conditions": each.collect::<Vec<_>>()}})
    }

    #[test]
    fn unknown_conditions_mean_nothing() {
        let object = with_conditions(&[("Degraded", "False", ""), ("Accepted", "False", ""), ("Failed", "True", "")]);
        assert_eq!(assess(WIDGET, &object), Verdict::Healthy);
        let budget = with_conditions(&[("DisruptionAllowed", "False", "InsufficientPods")]);
        assert_eq!(assess(("policy", "PodDisruptionBudget"), &budget), Verdict::Healthy);
    }

    #[test]
    fn a_custom_resource_speaks_through_the_standard_conditions() {
        let verdict = |name, status, reason| assess(WIDGET, &with_conditions(&[(name, status, reason)]));
        assert_eq!(verdict("Ready", "True", ""), Verdict::Healthy);
        assert_eq!(verdict("Ready", "Unknown", ""), Verdict::Progressing("Ready is Unknown".into()));
        assert_eq!(verdict("Reconciling", "True", "Busy"), Verdict::Progressing("Busy".into()));
        assert_eq!(verdict("Stalled", "True", "NoKey"), Verdict::Failed("NoKey".into()));
        assert_eq!(verdict("Stalled", "False", ""), Verdict::Healthy);
        assert_eq!(verdict("Available", "False", "NoPods"), Verdict::Progressing("NoPods".into()));
        assert_eq!(verdict("Healthy", "False", "Down"), Verdict::Progressing("Down".into()));
        let gateway = with_conditions(&[("Accepted", "True", ""), ("Programmed", "False", "NoAddress")]);
        assert_eq!(
            assess(("gateway.networking.k8s.io", "Gateway"), &gateway),
            Verdict::Progressing("NoAddress".into())
        );
    }

    #[test]
    fn a_status_of_an_earlier_generation_says_nothing() {
        let mut object = with_conditions(&[("Stalled", "True", "")]);
        (object["metadata"]["generation"], object["status"]["observedGeneration"]) = (2.into(), 1.into());
        assert_eq!(assess(WIDGET, &object), unobserved());
    }

    #[test]
    fn a_condition_of_an_earlier_generation_says_nothing() {
        let is = |name, generation| json!({"type": name, "status": "True", "observedGeneration": generation});
        for (conditions, expected) in [
            (json!([is("Ready", 1)]), unobserved()),
            (json!([is("Stalled", 1)]), unobserved()),
            (json!([is("Ready", 0)]), Verdict::Healthy),
            (json!([is("Ready", 2), is("Stalled", 1), is("Other", 1)]), Verdict::Healthy),
            (json!([is("Ready", 1), is("Stalled", 2)]), Verdict::Failed("Stalled is True".into())),
        ] {
            let object = json!({"metadata": {"generation": 2}, "status": {"conditions": conditions}});
            assert_eq!(assess(WIDGET, &object), expected, "{conditions}");
        }
    }

    #[test]
    fn what_has_ended_badly_has_failed() {
        let phase = |kind, phase| assess(("", kind), &json!({"status": {"phase": phase}}));
        assert!(matches!(
            [phase("Pod", "Failed"), phase("PersistentVolumeClaim", "Lost")],
            [Verdict::Failed(_), Verdict::Failed(_)]
        ));
        assert_eq!(phase("Pod", "Succeeded"), Verdict::Healthy);
        let job = with_conditions(&[("FailureTarget", "True", "DeadlineExceeded")]);
        assert_eq!(assess(("batch", "Job"), &job), Verdict::Failed("DeadlineExceeded".into()));
    }

    #[test]
    fn a_stateful_sets_pods_must_stay_ready_for_as_long_as_it_asks() {
        let status = json!({"replicas": 1, "readyReplicas": 1, "updatedReplicas": 1});
        let verdict =
            |seconds| assess(("apps", "StatefulSet"), &json!({"spec": {"minReadySeconds": seconds}, "status": status}));
        assert_eq!(
            [verdict(0), verdict(9)],
            [Verdict::Healthy, Verdict::Progressing("0 of 1 pods are available".into())]
        );
    }

    #[test]
    fn an_api_service_must_be_available() {
        let verdict = |conditions| assess(("apiregistration.k8s.io", "APIService"), &with_conditions(conditions));
        assert!(matches!(verdict(&[]), Verdict::Progressing(_)));
        assert_eq!(verdict(&[("Available", "False", "NoEndpoints")]), Verdict::Progressing("NoEndpoints".into()));
        assert_eq!(verdict(&[("Available", "True", "")]), Verdict::Healthy);
    }

    #[test]
    fn a_definition_must_be_established() {
        let verdict = |conditions| definition(&with_conditions(conditions));
        assert!(matches!(verdict(&[("Established", "False", "Installing")]), Verdict::Progressing(_)));
        assert_eq!(verdict(&[("NamesAccepted", "False", "KindConflict")]), Verdict::Failed("KindConflict".into()));
        assert_eq!(verdict(&[("Established", "True", "")]), Verdict::Healthy);
    }

    #[test]
    fn only_a_job_that_expires_may_be_on_its_way_out() {
        let mut job = with_conditions(&[("Complete", "True", "")]);
        job["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        assert!(matches!(assess(("batch", "Job"), &job), Verdict::Progressing(_)));
        job["spec"]["ttlSecondsAfterFinished"] = 0.into();
        assert_eq!(assess(("batch", "Job"), &job), Verdict::Healthy);
    }

    #[test]
    fn a_namesake_in_another_group_gets_no_built_in_rule() {
        assert_eq!(assess(("example.org", "DaemonSet"), &json!({})), Verdict::Healthy);
        assert!(is_healthy_by_existing(("", "Service")) && !is_healthy_by_existing(("example.org", "Service")));
    }

    #[test]
    fn a_status_of_any_shape_is_read_without_a_panic() {
        for status in
            [json!("up"), json!([1]), json!({"conditions": {"Ready": false}}), json!({"conditions": [7, null]})]
        {
            assert_eq!(assess(WIDGET, &json!({"status": status})), Verdict::Healthy);
        }
    }
}
