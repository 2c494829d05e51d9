//! With no flag and no policy, nothing is lost or leaked, and no mistake passes for success.

mod clusters;
mod leaks;
mod mistakes;
mod needed;
mod owners;

use serde_json::{Value, json};

use crate::lab::{Case, Output, merged};

const CRD: &str = "apiextensions.k8s.io/CustomResourceDefinition";

/// As a user makes it: without an addon's labels.
fn bare(object: &Value) -> Value {
    merged(object, json!({"metadata": {"labels": null}}))
}

fn renamed(object: &Value, name: &str) -> Value {
    merged(object, json!({"metadata": {"name": name}}))
}

/// Creates the object as `kubectl apply` does.
fn kubectl_apply(case: &Case, object: &Value) -> Value {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": object.to_string()});
    let metadata = json!({"annotations": annotations, "uid": null, "resourceVersion": null});
    case.api.create(&merged(object, json!({"metadata": metadata})), "kubectl-client-side-apply")
}

fn remove(case: &Case) -> Output {
    case.run(&["remove", &case.name, "--yes"])
}
