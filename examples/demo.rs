//! `make demo`: wedges an upgrade on a throwaway control plane, as in kubernetes/kops#16046, and heals it.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};

use lab::{Call, Cluster, Options, Output, reference};
use serde_json::{Value, json};

const PLAIN_APPLY: &str = "kubectl apply --server-side --force-conflicts --field-manager=kops -f";

fn main() {
    let cluster = Cluster::start(Options::default());
    let daemon_set = reference("apps/v1", "DaemonSet", "kube-system", "network-node");
    let budget = reference("policy/v1", "PodDisruptionBudget", "kube-system", "network-node");
    run(&cluster, "channels apply channel previous.yaml --yes").succeeds();
    record_as_from_the_channel(&cluster);
    split_init_container(&cluster, &daemon_set);
    add_owner_at_dead_version(&cluster, &budget);
    let before = cluster.api.live(&daemon_set);

    comment(&format!(
        "Kubernetes {}, with an addon that has years of history. Its upgrade is stuck:",
        cluster.version()
    ));
    show(&cluster, &format!("{PLAIN_APPLY} network/2.0.yaml"))
        .fails()
        .says("Required value")
        .says("cannot be both set");

    println!();
    comment("The same manifest, through channels:");
    show(&cluster, "channels apply channel channel.yaml --yes").succeeds();

    let after = cluster.api.live(&daemon_set);
    let generation = |object: &Value| object["metadata"]["generation"].as_u64().unwrap();
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(generation(&after), generation(&before) + 1);
    assert_eq!(after["spec"]["template"]["spec"]["initContainers"].as_array().unwrap().len(), 3);
    assert_eq!(cluster.api.live(&budget)["spec"]["minAvailable"], Value::Null);
    println!();
    comment("Healed in place, in one rollout.");
}

/// previous.yaml stands for what channel.yaml used to hold.
fn record_as_from_the_channel(cluster: &Cluster) {
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}});
    let key = "addons.k8s.io/network.example.org";
    let record = cluster.api.live(&home)["metadata"]["annotations"][key].as_str().unwrap().to_owned();
    let annotations = json!({key: record.replace("previous.yaml", "channel.yaml")});
    cluster.api.patch(&home, "kubectl", json!({"metadata": {"annotations": annotations}}));
}

/// The DaemonSet predates field ownership, and a later release changed one image. So `kops` alone holds that image,
/// while `before-first-apply` holds the rest of its container.
fn split_init_container(cluster: &Cluster, daemon_set: &Value) {
    let to_the_past = json!([
        {"op": "replace", "path": "/spec/template/spec/initContainers/3/image", "value": "example.org/network/flexvol:0.9"},
        {"op": "replace", "path": "/metadata/managedFields", "value": [{}]},
    ]);
    cluster.api.patch(daemon_set, "kubectl", to_the_past);
    run(cluster, &format!("{PLAIN_APPLY} network/1.0.yaml")).succeeds();
}

/// `kops` has two entries on the budget, and the one that holds `minAvailable` is from policy/v1beta1, which
/// Kubernetes 1.25 removed.
fn add_owner_at_dead_version(cluster: &Cluster, budget: &Value) {
    let mut stored = cluster.api.live(budget);
    let owners = stored["metadata"]["managedFields"].as_array_mut().unwrap();
    owners.push(lab::merged(&owners[0], json!({"operation": "Update", "apiVersion": "policy/v1beta1"})));
    owners[0]["fieldsV1"]["f:spec"].as_object_mut().unwrap().remove("f:minAvailable");
    cluster.plant("/registry/poddisruptionbudgets/kube-system/network-node", &stored);
}

/// Runs a command line in the example's folder. Its two streams are one, in the order that a terminal would show.
fn run(cluster: &Cluster, line: &str) -> Output {
    let words: Vec<_> = line.split(' ').collect();
    let program: PathBuf = if words[0] == "channels" { lab::binary() } else { lab::programs::find(words[0]) };
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("channels/example");
    let call = Call::of("/bin/sh", &["-c", r#"exec "$0" "$@" 2>&1"#, program.to_str().unwrap()]).args(&words[1..]);
    call.env("KUBECONFIG", cluster.kubeconfig()).in_dir(&example).run()
}

fn show(cluster: &Cluster, line: &str) -> Output {
    println!("{}", styled("1", &format!("$ {line}")));
    let output = run(cluster, line);
    print!("{}", styled(if output.code == Some(0) { "0" } else { "31" }, &output.stdout));
    output
}

fn comment(text: &str) {
    println!("{}", styled("36", &format!("# {text}")));
}

fn styled(style: &str, text: &str) -> String {
    let colour = stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
}
