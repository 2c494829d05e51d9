//! How an old release came to be in a long-lived cluster.

use serde_json::{Value, json};

use crate::lab::{Case, merged};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Past {
    /// Only ever applied server-side by kOps.
    Applied,
    /// Written whole by kOps, as its `kubectl replace` did.
    Replaced,
    ClientSide,
    /// By a kubectl so old that its manager has no suffix.
    OldKubectl,
    /// From before managedFields.
    Untracked,
    /// Created by some program, with no annotation to tell what it declared.
    Foreign,
}

impl Past {
    pub const ALL: [Self; 6] =
        [Self::Applied, Self::Replaced, Self::ClientSide, Self::OldKubectl, Self::Untracked, Self::Foreign];

    /// Creates the object. kOps has not applied it server-side yet, unless that is how it was created.
    pub fn create(self, case: &Case, object: &Value) {
        match self {
            Self::Applied => case.api.apply(object, "kops"),
            Self::Replaced => case.api.create(object, "kops"),
            Self::ClientSide => case.api.create(&annotated(object), "kubectl-client-side-apply"),
            Self::OldKubectl => case.api.create(&annotated(object), "kubectl"),
            Self::Untracked => forget_owners(case, &case.api.create(&annotated(object), "kubectl")),
            Self::Foreign => case.api.create(object, "some-installer"),
        };
    }

    /// Creates the object, and then has kOps apply it.
    pub fn install(self, case: &Case, object: &Value) {
        self.create(case, object);
        case.api.apply(object, "kops");
    }
}

pub fn annotated(object: &Value) -> Value {
    merged(object, json!({"metadata": {"annotations": {LAST_APPLIED: object.to_string()}}}))
}

pub fn forget_owners(case: &Case, object: &Value) -> Value {
    case.api.patch(object, "kubectl", json!({"metadata": {"managedFields": [{}]}}))
}

pub fn renamed(object: &Value, name: &str) -> Value {
    merged(object, json!({"metadata": {"name": name}}))
}

/// A pod spec whose container `main` has `fields`.
pub fn main(fields: Value) -> Value {
    json!({"containers": [merged(&json!({"name": "main", "image": "example.org/main:1"}), fields)]})
}

/// A patch to a workload's pod spec.
pub fn in_pod(pod: Value) -> Value {
    json!({"spec": {"template": {"spec": pod}}})
}

/// After every past, one run must turn `old` into what a fresh install of `new` is, in place and in one rollout.
pub fn upgrades(case: &Case, old: &Value, new: &Value) {
    let name = |past: Past| format!("{past:?}").to_lowercase();
    let before = Past::ALL.map(|past| {
        past.install(case, &renamed(old, &name(past)));
        case.api.live(&renamed(old, &name(past)))
    });
    let news = Past::ALL.map(|past| renamed(new, &name(past)));
    case.converge(&news.each_ref());
    for (before, new) in before.iter().zip(&news) {
        println!("after the past {}", new["metadata"]["name"]);
        case.assert_fresh(new);
        let (before, after) = (&before["metadata"], &case.api.live(new)["metadata"]);
        assert_eq!(after["uid"], before["uid"]);
        if new["kind"] == "DaemonSet" {
            assert_eq!(after["generation"].as_u64(), before["generation"].as_u64().map(|generation| generation + 1));
        }
    }
    assert_at_rest(case);
}

/// `diff` finds nothing, and `--reapply` writes to no object.
#[track_caller]
pub fn assert_at_rest(case: &Case) {
    case.run(&["diff", &case.url]).succeeds();
    let mut writes = case.writes_during(|| case.apply(&["--reapply"]));
    writes.retain(|sent| sent.name != "kube-system");
    assert!(writes.is_empty(), "{writes:?}");
}
