//! What would take data or a running addon with it is not deleted, or not yet.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, merged};

const CRD: &str = "apiextensions.k8s.io/CustomResourceDefinition";
const FAIL_FAST: [&str; 2] = ["--rollback-on-failure", "--timeout=200ms"];

fn database(case: &Case, name: &str, when_deleted: &str) -> Value {
    let claim = json!({"metadata": {"name": "data"}, "spec": claim(case)["spec"]});
    let spec = json!({
        "serviceName": name,
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
        "volumeClaimTemplates": [claim],
    });
    merged(&case.workload("StatefulSet", name, json!({})), json!({"spec": spec}))
}

fn claim(case: &Case) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    case.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}))
}

/// No controller runs here, so it never becomes healthy.
fn unhealthy(case: &Case) -> Value {
    case.workload("DaemonSet", "agent", json!({}))
}

#[test]
fn removing_a_record_that_was_left_in_the_old_namespace_deletes_no_object() {
    let case = Case::new();
    let (kept, dropped) = (case.config_map("kept", "1"), case.config_map("dropped", "1"));
    case.converge(&[&kept, &dropped]);
    let old_record = case.record().unwrap();
    let moved = case.release(case.addon(&[&kept]).with("namespace", case.ns.as_str()));
    // kOps and earlier releases write the new record and leave the old one.
    case.set_record(&old_record);

    case.run(&["remove", &format!("kube-system/{}", case.name), "--yes"]).succeeds().says("no object is deleted");

    assert!(case.api.exists(&kept) && case.api.exists(&dropped));
    assert!(case.record().is_none() && case.is_recorded(&moved));
}

#[test]
fn a_stateful_set_that_takes_its_claims_along_is_spared_by_remove_and_by_a_prune() {
    for prunes in [false, true] {
        let case = Case::new();
        let (deleting, retaining) = (database(&case, "deleting", "Delete"), database(&case, "retaining", "Retain"));
        case.release(case.addon(&[&deleting, &retaining]).pruning(&["apps/StatefulSet"]));
        case.publish(case.addon(&[]).pruning(&["apps/StatefulSet"]));

        let output = if prunes { case.apply(&[]) } else { case.run(&["remove", &case.name, "--yes"]).succeeds() };

        output.says("no prune block names the kind PersistentVolumeClaim");
        assert!(case.api.exists(&deleting) && !case.api.exists(&retaining));
    }
}

#[test]
fn a_prune_block_that_names_claims_allows_deleting_a_stateful_set_with_its_own() {
    let case = Case::new();
    let deleting = database(&case, "deleting", "Delete");
    case.converge(&[&deleting]);
    case.release(case.addon(&[]).pruning(&["apps/StatefulSet", "PersistentVolumeClaim"]));
    assert!(!case.api.exists(&deleting));
}

#[test]
fn what_holds_data_is_pruned_only_once_the_release_is_healthy() {
    let case = Case::new();
    let namespace = case.cluster_object("v1", "Namespace", &format!("{}-own", case.ns), json!({}));
    let holders = [&case.crd("Widget", &["v1"]), &claim(&case), &database(&case, "db", "Delete"), &namespace];
    let kinds = [CRD, "PersistentVolumeClaim", "apps/StatefulSet", "Namespace", "apps/DaemonSet"];
    let uids = || holders.map(|object| case.api.live(object)["metadata"]["uid"].clone());
    case.release(case.addon(&holders).pruning(&kinds));
    let before = uids();

    case.publish(case.addon(&[&unhealthy(&case)]).pruning(&kinds));
    case.try_apply(&["--wait", "--timeout=200ms"]).fails().says("not healthy");
    assert_eq!(uids(), before);
    case.try_apply(&FAIL_FAST).fails().says("previous release is back");
    assert_eq!(uids(), before);

    case.publish(case.addon(&[]).pruning(&kinds));
    case.apply(&["--wait"]);
    assert!(holders.iter().all(|object| !case.api.exists(object)));
}

#[test]
fn a_blank_manifest_counts_only_with_its_own_hash() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    let installed = case.release(case.addon(&[&settings]).pruning(&["ConfigMap"]));
    let blank = |text: &str| Addon::new(&case.name, text).pruning(&["ConfigMap"]);

    for (text, hash, flags) in [
        ("", "2", &[][..]),
        ("", "", &[]),
        ("\u{feff}\r\n", "2", &[]),
        (&"\n".repeat(5000), "2", &[]),
        ("", &"0".repeat(64), &["--verify-hashes=false"]),
    ] {
        case.publish(blank(text).with("manifestHash", hash));
        case.try_apply(flags).fails().says("is empty");
        case.run(&["validate", &case.url]).fails().says("is empty");
        assert!(case.api.exists(&settings) && case.is_recorded(&installed));
    }

    case.release(blank(""));
    assert!(!case.api.exists(&settings));
}

#[test]
fn an_automatic_rollback_deletes_only_the_data_that_the_failed_release_brought() {
    let case = Case::new();
    let [left_behind, taken_over, brought] = ["Widget", "Gadget", "Gizmo"].map(|kind| case.crd(kind, &["v1"]));
    case.converge(&[&left_behind, &taken_over]);
    case.converge(&[]);
    case.publish(case.addon(&[&unhealthy(&case), &taken_over, &brought]).pruning(&[CRD]));
    case.try_apply(&FAIL_FAST).fails().says("rolled back");
    assert!(case.api.exists(&left_behind) && case.api.exists(&taken_over) && !case.api.exists(&brought));
}

#[test]
fn a_record_moves_with_its_entry_and_takes_its_hold_and_revisions_along() {
    let case = Case::new();
    let home = format!("{}-home", case.ns);
    let namespace = case.cluster_object("v1", "Namespace", &home, json!({}));
    let first = case.converge(&[&case.config_map("settings", "1")]);
    let second = case.addon(&[&namespace, &case.config_map("settings", "2")]).with("namespace", home.as_str());
    case.run(&["hold", &case.name]).succeeds();
    case.publish(&second);
    assert!(case.writes_during(|| case.apply(&[])).is_empty());

    case.run(&["unhold", &case.name]).succeeds();
    assert_eq!(crate::status::of(&case, &[])["state"], "due");
    case.release(second);
    assert_eq!(case.record(), None);
    assert_eq!(crate::rollback::revision_secrets(&case).len(), 2);

    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(case.is_recorded(&first.with("namespace", home.as_str())));
    assert_eq!(case.api.live(&case.config_map("settings", ""))["data"]["key"], "1");
}

#[test]
fn addons_of_one_name_from_two_channels_keep_their_records_and_objects() {
    let case = Case::new();
    let (ours, theirs) = (case.config_map("ours", "1"), case.config_map("theirs", "1"));
    let namesake = case.addon(&[&theirs]).with("namespace", case.ns.as_str());
    case.run(&["apply", "channel", &case.write_channel("other.yaml", &[&namesake]), "--yes"]).succeeds();
    case.release(case.addon(&[&ours]).pruning(&["ConfigMap"]));
    assert!(case.is_recorded(&namesake) && case.api.exists(&theirs));

    case.run(&["remove", &format!("kube-system/{}", case.name), "--yes"]).succeeds();
    assert!(case.api.exists(&theirs) && !case.api.exists(&ours));
}

#[test]
fn a_definition_stays_while_another_addon_may_still_need_it_for_a_rollback() {
    let (case, user) = (Case::new(), Case::new());
    let crd = case.crd("Widget", &["v1"]);
    let widget = merged(&case.custom("Widget", "v1", "one", json!({})), json!({"metadata": {"labels": null}}));
    case.publish_all(&[&case.addon(&[&crd]), &user.addon(&[&widget])]);
    case.apply(&[]);
    case.publish_all(&[&case.addon(&[]).pruning(&[CRD]), &user.addon(&[&unhealthy(&user)])]);
    case.try_apply(&FAIL_FAST).fails().says("previous release is back");
    assert!(case.api.exists(&crd) && case.api.exists(&widget));
}

#[test]
fn an_upload_that_failed_elsewhere_puts_off_the_deletion_of_data() {
    let case = Case::new();
    let crd = case.crd("Widget", &["v1"]);
    case.release(case.addon(&[&crd]).pruning(&[CRD]));
    case.publish(Addon::new("heir", "").with("manifestHash", "1"));
    case.run(&["remove", &case.name, "--yes"]).fails().says("put off");

    case.publish(case.addon(&[]).pruning(&[CRD]));
    let blank = case.write("blank.yaml", "");
    case.try_apply(&[blank.to_str().unwrap()]).fails().says("put off");
    assert!(case.api.exists(&crd));
}

#[test]
fn a_stateful_set_stays_for_a_claim_that_is_to_stay() {
    let case = Case::new();
    let database = database(&case, "db", "Delete");
    case.converge(&[&database]);
    let marked = json!({"metadata": {"name": "data-db-0", "labels": null, "annotations": {"channels/prune": "false"}}});
    case.api.create(&merged(&claim(&case), marked), "kube-controller-manager");
    case.release(case.addon(&[]).pruning(&["apps/StatefulSet", "PersistentVolumeClaim"]));
    assert!(case.api.exists(&database));
}

#[test]
fn the_namespace_that_a_record_moves_into_is_not_pruned() {
    let case = Case::new();
    let home = format!("{}-home", case.ns);
    let namespace = case.cluster_object("v1", "Namespace", &home, json!({}));
    case.converge(&[&namespace]);
    let moved = case.publish(case.addon(&[]).pruning(&["Namespace"]).with("namespace", home.as_str()));
    case.run(&["remove", &case.name, "--yes"]).fails().says("has yet to follow");
    case.release(moved);
    assert!(case.api.exists(&namespace));
}

#[test]
fn a_record_that_a_move_left_behind_is_not_rolled_back() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let old_record = case.record().unwrap();
    case.release(case.addon(&[&case.config_map("a", "2")]).with("namespace", case.ns.as_str()));
    case.set_record(&old_record);
    case.run(&["rollback", &format!("kube-system/{}", case.name), "--yes"]).fails().says("may be the old one");
    case.run(&["rollback", &format!("{}/{}", case.ns, case.name), "--yes"]).succeeds();
}
