//! `validate --kubernetes-version` and `images`.

use serde_json::{Value, json};

use crate::kubelet::running;
use crate::lab::{Addon, Call, Case, Output, reference, render};

fn offline(args: &[&str]) -> Output {
    Call::new(args).run()
}

#[test]
fn a_version_that_kubernetes_drops_is_a_warning_before_and_an_error_after() {
    let case = Case::new();
    let budget = |version| case.addon(&[&crate::lab::reference(version, "PodDisruptionBudget", "default", "a")]);
    let validate = |version| offline(&["validate", &case.url, "--kubernetes-version", version]);
    case.publish(budget("policy/v1beta1"));
    offline(&["validate", &case.url, "--strict"]).succeeds();
    validate("1.24").succeeds().says("warning").says("from Kubernetes 1.25 on");
    offline(&["validate", &case.url, "--kubernetes-version=1.24", "--strict"]).fails().says("1 error");
    validate("V1.25.3").fails().says("no longer served").says("Use policy/v1");
    validate("25").exits(2).says("such as 1.34");

    let old = budget("policy/v1beta1").with("kubernetesVersion", "<1.25.0");
    case.publish_all(&[&old, &budget("policy/v1").with("kubernetesVersion", ">=1.25.0")]);
    validate("1.25").succeeds().says("0 warnings");
}

/// With `make test-matrix`, this holds the tables against three versions of Kubernetes.
#[test]
fn what_validate_says_of_api_versions_is_what_the_server_serves() {
    let case = Case::new();
    let served = |version: &str| {
        let resources = case.api.try_call("GET", &format!("/apis/{version}"), None).unwrap_or_default();
        let all = resources["resources"].as_array().cloned().unwrap_or_default().into_iter();
        let whole = all.filter(|resource| !resource["name"].as_str().unwrap().contains('/'));
        whole.map(|resource| resource["kind"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let groups = case.api.call("GET", "/apis", None)["groups"].as_array().unwrap().clone();
    let versions = groups.iter().flat_map(|group| group["versions"].as_array().unwrap());
    let versions = versions.map(|version| version["groupVersion"].as_str().unwrap());
    let mut kinds: Vec<_> = versions.flat_map(|it| served(it).into_iter().map(move |kind| (it, kind))).collect();
    let doubtful = [
        ("extensions/v1beta1", "Ingress"),
        ("batch/v1beta1", "CronJob"),
        ("policy/v1beta1", "PodSecurityPolicy"),
        ("autoscaling/v2beta2", "HorizontalPodAutoscaler"),
        ("storage.k8s.io/v1beta1", "CSIStorageCapacity"),
        ("flowcontrol.apiserver.k8s.io/v1beta2", "FlowSchema"),
        ("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema"),
        ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema"),
        ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"),
        ("networking.k8s.io/v1", "ServiceCIDR"),
        ("resource.k8s.io/v1", "DeviceClass"),
        ("storage.k8s.io/v1", "VolumeAttributesClass"),
    ];
    kinds.extend(doubtful.map(|(version, kind)| (version, kind.to_owned())));
    let objects: Vec<_> =
        kinds.iter().zip(0..).map(|((version, kind), at)| reference(version, kind, "a", &format!("n{at}"))).collect();
    case.publish(case.addon(&objects.iter().collect::<Vec<_>>()));

    let validation =
        offline(&["validate", &case.url, "-ojson", "--kubernetes-version", &case.cluster.version()]).json();
    let errors: Vec<&Value> =
        validation["problems"].as_array().unwrap().iter().filter(|it| it["severity"] == "error").collect();
    for ((version, kind), at) in kinds.iter().zip(0..) {
        let is_refused = errors.iter().any(|error| error["message"].as_str().unwrap().contains(&format!("/n{at}:")));
        assert_eq!(is_refused, !served(version).contains(kind), "{version} {kind}");
    }
}

#[test]
fn images_lists_each_once_or_none() {
    let case = Case::new();
    let addon = |name, image| Addon::new(name, &render(&[&case.workload("DaemonSet", name, running(image))]));
    let old = addon("b", "old:1").with("kubernetesVersion", "<1.30.0");
    case.publish_all(&[&addon("a", "z:1"), &old, &addon("c", "z:1")]);
    assert_eq!(offline(&["images", &case.url]).succeeds().stdout, "old:1\nz:1\n");
    assert_eq!(
        offline(&["images", &case.url, "--kubernetes-version=1.30", "-ojson"]).json(),
        json!({"images": ["z:1"]})
    );

    case.write(old.path(), "# half uploaded");
    assert_eq!(offline(&["images", &case.url]).fails().says("addon b").stdout, "");
}
