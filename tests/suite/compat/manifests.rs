//! How a manifest is checked, read and applied.

use serde_json::json;

use crate::lab::{Addon, Case, merged, reference, render, sha256};

#[test]
fn a_store_as_kops_renders_it_applies() {
    let mut case = Case::new();
    case.url = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/compat/bootstrap-channel.yaml").into();

    // The second time, `resourceVersion: "0"` meets an object that exists.
    for flags in [&[][..], &["--reapply"]] {
        case.apply(flags).says("Updated \"dns.example.org\"");
    }

    assert_eq!(case.record_of("kube-system", "dns.example.org").unwrap()["id"], "k8s-1.20");
    let deployment = case.api.live(&reference("apps/v1", "Deployment", "kube-public", "resolver"));
    let zones = &deployment["spec"]["template"]["spec"]["volumes"][0]["configMap"];
    assert_eq!(*zones, json!({"name": "resolver", "defaultMode": 0o640, "optional": true}));
    assert!(case.api.exists(&reference("v1", "Service", "kube-public", "resolver")));
}

#[test]
fn the_apply_is_server_side_forced_and_in_the_name_of_kops() {
    let case = Case::new();
    case.api.apply(&case.config_map("settings", "theirs"), "somebody");
    case.converge(&[&case.config_map("settings", "ours")]);

    let live = case.api.live(&case.config_map("settings", ""));
    assert_eq!(live["data"]["key"], "ours");
    let entries = live["metadata"]["managedFields"].as_array().unwrap().iter();
    let owners = entries.filter(|entry| entry["fieldsV1"]["f:data"]["f:key"].is_object());
    assert_eq!(owners.map(|entry| [&entry["manager"], &entry["operation"]]).collect::<Vec<_>>(), [["kops", "Apply"]]);
}

#[test]
fn what_kubectl_edit_added_stays_and_what_it_changed_is_forced() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    let addon = case.converge(&[&settings]);
    case.api.edit(&settings, "kubectl-edit", json!({"data": {"key": "edited", "extra": "added"}}));
    case.release(addon.with("id", "next"));
    assert_eq!(case.api.live(&settings)["data"], json!({"key": "one", "extra": "added"}));
}

#[test]
fn a_manifest_that_differs_from_its_hash_is_refused_unless_asked() {
    let case = Case::new();
    let (kept, cut_off) = (case.config_map("kept", "one"), case.config_map("cut-off", "one"));
    let old = case.release(case.addon(&[&kept, &cut_off]).pruning(&["ConfigMap"]));
    let new = case.publish(old.clone().with("id", "next"));
    case.write(new.path(), render(&[&kept]));

    let writes = case.changes_during(|| case.try_apply(&[]).fails().says(&case.name).says(new.hash()));
    assert!(writes.is_empty() && case.is_recorded(&old), "{writes:?}");

    case.apply(&["--verify-hashes=false"]);
    assert!(case.is_recorded(&new) && !case.api.exists(&cut_off));
}

#[test]
fn a_hash_may_be_of_the_raw_or_trimmed_text_or_any_token() {
    let case = Case::new();
    let text = format!("\n{}\n", render(&[&case.config_map("settings", "one")]));
    for hash in [sha256(&text), sha256(text.trim()), "v2".into(), "ab".repeat(20)] {
        case.release(Addon::new(&case.name, &text).with("manifestHash", hash));
    }
}

#[test]
fn a_plain_manifest_is_an_addon_named_after_its_url() {
    let case = Case::new();
    let name = format!("manifest-{}", &sha256(&case.url)[..12]);
    for value in ["one", "two"] {
        let settings = case.config_map("settings", value);
        case.write("channel.yaml", render(&[&settings]));
        case.apply(&[]).says(&format!("Updated \"{name}\""));
        assert_eq!(case.api.live(&settings)["data"]["key"], value);
        assert_eq!(case.record_of("kube-system", &name).unwrap()["manifestHash"], sha256(render(&[&settings]).trim()));
    }
    case.apply(&[]).says("No update required");
}

#[test]
fn what_kops_drops_or_rejects_is_read_as_kubectl_reads_it() {
    let case = Case::new();
    let [first, commented, listed] = ["first", "commented", "listed"].map(|name| case.config_map(name, "one"));
    let role = case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, json!({}));
    let misplaced = merged(&role, json!({"metadata": {"namespace": "kube-system"}}));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [listed, misplaced]});

    case.release(Addon::new(&case.name, &format!("---\n{first}\n--- # a comment\n{commented}\n---\n{list}\n")));

    assert!([first, commented, listed, role].iter().all(|object| case.api.exists(object)));
}

#[test]
fn a_failed_apply_keeps_the_record_and_prunes_nothing() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    let old = case.release(case.addon(&[&settings]).pruning(&["ConfigMap"]));
    let imageless = case.workload("DaemonSet", "agent", json!({"containers": [{"name": "main"}]}));
    case.publish(case.addon(&[&imageless]).pruning(&["ConfigMap"]));

    let output = case.try_apply(&[]).fails();

    output.says(&case.name).says(&format!("DaemonSet {}/agent", case.ns)).says("containers[0].image: Required value");
    assert!(case.is_recorded(&old) && case.api.exists(&settings));
}

#[test]
fn an_unhealthy_workload_does_not_withhold_the_record() {
    let case = Case::new();
    let release = |image| case.workload("Deployment", "web", json!({"containers": [{"name": "main", "image": image}]}));
    case.converge(&[&release("example.org/web:1")]);
    case.api.set_status(&release(""), json!({"conditions": [{"type": "Available", "status": "False"}]}));
    case.converge(&[&release("example.org/web:2")]);
}
