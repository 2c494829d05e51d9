//! Files as people and tools save them, and files that must be refused. The reader's rules have unit tests.

use std::fs::{self, File};
use std::path::Path;

use serde_json::json;

use crate::lab::{Addon, Call, Case, Output, binary, merged, programs, render, scratch};

#[test]
fn a_channel_and_its_manifest_install_however_they_were_saved() {
    let case = Case::new();
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("# Source: none\n---\n--- # here\n{text}...\n---\n").into(),
        utf16,
    ];
    for (id, save) in forms.into_iter().enumerate() {
        let manifest = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a, namespace: {}}}\ndata:\n  key: |\n    é\n    {id}\n",
            case.ns
        );
        case.write("a.yaml", save(&manifest));
        case.write(
            "channel.yaml",
            save(&format!(
                "kind: Addons\nspec:\n  addons:\n  - {{name: {}, id: {id}.10, manifest: a.yaml}}\n",
                case.name
            )),
        );
        case.apply(&[]);
        assert_eq!(case.api.live(&case.config_map("a", ""))["data"]["key"], format!("é\n{id}\n"));
        assert_eq!(case.record().unwrap()["id"], format!("{id}.10"));
    }
}

#[test]
fn what_kubectl_exports_installs_again() {
    let case = Case::new();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "far", "uid": "0-0"});
    let objects = [
        merged(&case.config_map("a", "1"), json!({"metadata": {"ownerReferences": [owner]}})),
        case.workload("Deployment", "a", json!({})),
    ];
    let kubectl = |args: &[&str]| {
        let call = Call::of(programs::find("kubectl"), args).args(&["--filename=objects.yaml"]);
        call.env("KUBECONFIG", case.kubeconfig()).in_dir(case.dir()).run().succeeds().stdout
    };
    case.write("objects.yaml", render(&[&objects[0], &objects[1]]));
    kubectl(&["apply", "--validate=false"]);
    let export = kubectl(&["get", "--output=yaml", "--show-managed-fields"]);
    kubectl(&["delete"]);

    case.release(Addon::new(&case.name, &export));
    for metadata in objects.map(|object| case.api.live(&object)["metadata"].take()) {
        assert!(metadata["ownerReferences"].is_null() && !metadata.to_string().contains("last-applied"), "{metadata}");
    }
}

#[test]
fn a_plain_path_is_recorded_as_a_url() {
    let case = Case::new();
    case.write_channel("channel.yaml", &[&case.addon(&[&case.config_map("a", "1")])]);
    case.run(&["apply", "channel", "./channel.yaml", "--yes"]).succeeds();
    assert_eq!(case.record().unwrap()["channel"], case.url);
}

#[test]
fn a_manifest_from_a_pipe_is_still_there_when_the_pass_reads_it_again() {
    let case = Case::new();
    let settings = case.config_map("a", "piped");
    let script = r#"echo "$1" | "$0" apply channel /dev/stdin --yes"#;
    let call = Call::of("sh", &["-c", script, binary().to_str().unwrap(), &settings.to_string()]);
    call.env("KUBECONFIG", case.kubeconfig()).run().succeeds();
    case.api.live(&settings);
}

#[test]
fn a_bad_manifest_is_named_with_its_line_and_changes_nothing() {
    let case = Case::new();
    let settings = case.config_map("a", "1");
    let installed = case.release(case.addon(&[&settings]).pruning(&["ConfigMap"]));
    for (manifest, words) in [
        (
            "kind: ConfigMap\nmetadata: {name: b}\ndata: {a: {{ .Values.a }}}",
            "line 3, column 11: ConfigMap b: this is an unrendered",
        ),
        ("# none\n{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}", "line 2"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: \"\\e[2J\", labels: {a: 1}}}", r"ConfigMap \u{1b}[2J"),
    ] {
        let addon = case.publish(Addon::new(&case.name, manifest).pruning(&["ConfigMap"]));
        let writes =
            case.changes_during(|| case.try_apply(&[]).fails().says(addon.path()).says(words).never_says("\u{1b}"));
        assert!(writes.is_empty() && case.is_recorded(&installed), "{writes:?}");
    }
}

/// With 512 MiB of memory, where an allocation beyond it ends the program.
fn validate_capped(path: &Path) -> Output {
    let script = r#"ulimit -d 524288; exec "$0" validate "$1""#;
    Call::of("sh", &["-c", script, binary().to_str().unwrap(), path.to_str().unwrap()]).run()
}

#[test]
fn each_limit_is_a_refusal_by_name_in_bounded_memory() {
    let dir = scratch();
    let path = dir.path().join("large.yaml");
    File::create(&path).unwrap().set_len(1 << 40).unwrap();
    validate_capped(&path).fails().says("limit of 64 MiB");

    let tenfold: String = (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10))).collect();
    let namespace = |n| format!("- {{apiVersion: v1, kind: Namespace, metadata: {{name: n{n}}}}}\n");
    for (text, words) in [
        ("[".repeat(1 << 20), "limit of 200 levels"),
        (format!("k0: &a0 x\n{tenfold}"), "aliases expand past the limit"),
        (format!("kind: List\nitems:\n{}", (0..=50_000).map(namespace).collect::<String>()), "limit of 50000 objects"),
    ] {
        fs::write(&path, text).unwrap();
        validate_capped(&path).fails().says(words);
    }
}
