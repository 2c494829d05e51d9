//! `validate` and `build`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use addon_channels::{Built, Channel, Error, Severity, Validation};
use serde_json::json;
use tempfile::TempDir;

use crate::lab::{Call, Case, block_on, programs, render, scratch, sha256};

fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = scratch();
    for (path, text) in files {
        fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(path), text).unwrap();
    }
    dir
}

fn object(kind: &str, name: &str) -> String {
    format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: {name}, namespace: default}}\n")
}

fn read(dir: impl AsRef<Path>, path: &str) -> String {
    fs::read_to_string(dir.as_ref().join(path)).unwrap()
}

fn edit(dir: impl AsRef<Path>, path: &str, old: &str, new: &str) {
    let text = read(&dir, path);
    assert!(text.contains(old), "{text}");
    fs::write(dir.as_ref().join(path), text.replacen(old, new, 1)).unwrap();
}

fn build(dir: impl AsRef<Path>) -> Result<Built, Error> {
    block_on(addon_channels::build(dir.as_ref()))
}

fn validate(dir: &TempDir) -> Validation {
    block_on(addon_channels::validate(&[Channel::url(dir.path().join("channel.yaml").display().to_string())]))
}

/// Each of `expected` is the start of a problem, and some words of it.
#[track_caller]
fn assert_problems(dir: &TempDir, expected: &[(&str, &str)]) {
    let prefix = format!("{}/", dir.path().display());
    let found: Vec<_> = validate(dir).problems.iter().map(|problem| problem.to_string().replace(&prefix, "")).collect();
    let is_expected =
        |(line, (start, words)): (&String, &(&str, &str))| line.starts_with(start) && line.contains(words);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_expected), "{found:#?}");
}

#[test]
fn validate_reports_every_problem_of_a_channel_with_its_place() {
    let channel = format!(
        "kind: Addons
spec:
  addons:
  - name: a
    manifest: a.yaml
    manifestHash: {}
    needsRolingUpdate: all
    dependsOn: [b]
  - name: b
    id: 1.10
    manifest: absent.yaml
    kubernetesVersion: '>=1.30'
    dependsOn: [a, typo]
    owner: team
  - name: c/d
    manifest: a.yaml
    prune:
      kinds:
      - kind: Service
",
        sha256("other")
    );
    assert_problems(
        &folder(&[("channel.yaml", &channel), ("a.yaml", &object("Service", "a"))]),
        &[
            ("a.yaml:1:1: warning", "declares it too"),
            ("channel.yaml:6:19: error", "has the hash"),
            ("channel.yaml:7:5: error", "Did you mean needsRollingUpdate?"),
            ("channel.yaml:10:9: warning", "as 1.1 by kOps"),
            ("channel.yaml:11:15: error", "no such file"),
            ("channel.yaml:12:24: error", "kubernetesVersion"),
            ("channel.yaml:13:16: error", "a -> b -> a"),
            ("channel.yaml:13:16: error", "\"typo\""),
            ("channel.yaml:14:5: warning", "\"owner\""),
            ("channel.yaml:15:5: warning", "no manifestHash"),
            ("channel.yaml:15:11: error", "annotation key"),
            ("channel.yaml:19:15: error", "no labelSelector"),
        ],
    );
}

#[test]
fn validate_reports_every_problem_of_a_manifest_with_its_place() {
    let manifest = "kind: ConfigMap
data: [unclosed
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: homeless}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec: {group: example.org, scope: Namespaced, names: {kind: Widget}}
---
{apiVersion: example.org/v1, kind: Widget, metadata: {name: homeless}}
---
{apiVersion: example.org/v1, kind: Unknown, metadata: {name: twice}}
---
{apiVersion: example.org/v1, kind: Unknown, metadata: {name: twice}, a: 1, a: 2}
---
{apiVersion: v1, kind: Secret, metadata: {name: token, namespace: default}, data: {pin: 4711}}
---
{apiVersion: v1, kind: Pod, metadata: {name: \"\\e[2J\"}}
";
    assert_problems(
        &folder(&[
            ("channel.yaml", "{kind: Addons, spec: {addons: [{name: a, id: a, manifest: a.yaml}]}}"),
            ("a.yaml", manifest),
        ]),
        &[
            ("a.yaml:2:7: error", "ConfigMap: invalid YAML"),
            ("a.yaml:4:1: error", "Deployment homeless: metadata.namespace is missing"),
            ("a.yaml:11:1: error", "Widget homeless: metadata.namespace is missing"),
            ("a.yaml:15:1: warning", "the same object on line 13"),
            ("a.yaml:15:76: warning", "\"a\" is repeated"),
            ("a.yaml:17:89: error", "Secret token: data.pin must be text"),
            ("a.yaml:19:46: error", r"Pod \u{1b}[2J: metadata.name has characters"),
        ],
    );
}

#[test]
fn validate_warns_of_addons_that_get_in_each_others_way() {
    let channel = "kind: Addons
spec:
  addons:
  - {name: a, id: a, manifest: a.yaml, prune: {kinds: [{kind: Service, labelSelector: tier=web}]}}
  - {name: b, id: a, manifest: b.yaml, prune: {kinds: [{kind: Pod, labelSelector: '!keep'}]}}
  - {name: a, id: b, manifest: empty.yaml, prune: {kinds: [{kind: Pod, labelSelector: a}]}}
";
    let labelled = object("Service", "shared").replace("default}", "default, labels: {tier: web}}");
    let dir = folder(&[
        ("channel.yaml", channel),
        ("a.yaml", &object("Service", "shared")),
        ("b.yaml", &labelled),
        ("empty.yaml", "# no objects"),
    ]);
    assert_problems(
        &dir,
        &[
            ("b.yaml:1:1: warning", "the addon a declares it too"),
            ("channel.yaml:4:47: warning", "does not match its prune entry"),
            ("channel.yaml:4:47: warning", "of the addon b"),
            ("channel.yaml:5:47: warning", "without any labels"),
            ("channel.yaml:6:5: error", "is empty of objects"),
            ("channel.yaml:6:5: warning", "also on line 4"),
            ("channel.yaml:6:32: warning", "has no objects"),
        ],
    );
    edit(&dir, "channel.yaml", "id: b", &format!("manifestHash: {}", sha256("# no objects")));
    assert!(validate(&dir).is_valid());
}

#[test]
fn validate_reports_a_channel_that_it_cannot_read() {
    let problems = validate(&scratch()).problems;
    assert!(matches!(&problems[..], [only] if only.severity == Severity::Error && only.line.is_none()), "{problems:?}");
}

#[test]
fn build_writes_the_same_valid_bytes_anywhere_and_leaves_the_sources_alone() {
    let (service, account) = (object("Service", "a"), object("ServiceAccount", "a"));
    let mut files = [
        ("dns.yml", &*service),
        ("net/2/b.yaml", &account),
        ("net/1.json", "# Switched off."),
        ("net/README", "?"),
        ("_old.yaml", "?"),
    ];
    let first = folder(&files);
    files.reverse();
    let second = folder(&files);

    let built = build(&first).unwrap();
    assert_eq!(
        built.addons.iter().map(|addon| (&*addon.name, addon.objects)).collect::<Vec<_>>(),
        [("dns", 1), ("net", 1)]
    );
    assert_eq!(built.addons[0].manifest_hash, sha256(read(&first, "_built/dns.yaml").trim()));
    assert!(built.changed && build(&second).unwrap().changed && !build(&second).unwrap().changed);
    for path in ["channel.yaml", "_built/dns.yaml", "_built/net.yaml"] {
        assert_eq!(read(&first, path), read(&second, path));
    }
    assert_eq!(read(&first, "dns.yml"), service);
    assert_problems(&first, &[]);
}

#[test]
fn a_built_channel_prunes_a_dropped_kind_and_nothing_of_another_addon() {
    let case = Case::new();
    let bare = |kind: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": case.ns}});
    let (kept, dropped, other) = (bare("ConfigMap", "kept"), bare("Secret", "dropped"), bare("Secret", "other"));
    let release = |objects| {
        case.write("addons/one.yaml", render(objects));
        case.run(&["build", "addons"]).succeeds();
        case.run(&["apply", "channel", "addons/channel.yaml", "--yes"]).succeeds();
    };
    case.write("addons/two.yaml", render(&[&other]));
    let both = [&kept, &dropped];
    release(&both);
    case.api.live(&dropped);

    release(&both[..1]);
    assert!(case.api.get(&dropped).is_none());
    case.api.live(&kept);
    case.api.live(&other);
}

#[test]
fn a_built_copy_means_to_kubectl_what_its_source_means() {
    let awkward = [
        "no",
        "0644",
        "1e3",
        "12:30",
        "2030-01-31",
        "=",
        "<<",
        "",
        " a",
        "a: b",
        "#a",
        "\u{85}\u{1b}é",
        "---\na\n\n",
        " a\nb",
    ];
    let data: serde_json::Map<_, _> = awkward.iter().zip(0..).map(|(text, n)| (format!("{n}"), json!(text))).collect();
    let source =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "a"}, "data": data});
    let dir = folder(&[("a.json", &source.to_string())]);
    build(&dir).unwrap();
    let args = ["label", "--local", "--filename=_built/a.yaml", "--output=json", "read=yes"];
    let kubectl = Call::of(programs::find("kubectl"), &args).env("KUBECONFIG", Case::new().kubeconfig());
    assert_eq!(kubectl.in_dir(dir.path()).run().succeeds().json()["data"], source["data"]);
}

#[test]
fn a_rebuild_keeps_what_was_added_by_hand() {
    let dir = folder(&[("a.yaml", &object("Service", "a")), ("b.yaml", &object("Namespace", "b"))]);
    build(&dir).unwrap();
    assert!(!read(&dir, "channel.yaml").contains("kind: Namespace"));
    fs::write(dir.path().join("own.yaml"), object("Service", "own")).unwrap();
    edit(
        &dir,
        "channel.yaml",
        "    name: a\n",
        "    name: a\n    id: 1.10 # why\n    dependsOn: [b]\n    needsPKI: true\n",
    );
    edit(&dir, "channel.yaml", "  addons:\n", "  addons:\n  - {name: by-hand, manifest: ./own.yaml}\n");
    edit(&dir, "channel.yaml", "      kinds:\n", "      kinds:\n      - {kind: Namespace, labelSelector: own=rule}\n");
    let edited = read(&dir, "channel.yaml");

    let built = build(&dir).unwrap();
    let channel = read(&dir, "channel.yaml");
    let own_hash = sha256(object("Service", "own").trim());
    for kept in
        ["id: \"1.10\"", "dependsOn:\n    - b", "needsPKI: true", "own=rule", "manifest: \"./own.yaml\"", &own_hash]
    {
        assert!(channel.contains(kept), "{kept}: {channel}");
    }
    assert_eq!((built.addons.len(), built.warnings.len(), read(&dir, "channel.yaml.bak")), (2, 1, edited));
    assert!(!build(&dir).unwrap().changed);
}

#[test]
fn an_addon_without_a_source_leaves_the_channel_with_a_warning() {
    let dir = folder(&[("a.yaml", &object("Service", "a")), ("b.yaml", &object("Service", "b"))]);
    build(&dir).unwrap();
    fs::remove_file(dir.path().join("b.yaml")).unwrap();
    assert!(build(&dir).unwrap().warnings[0].contains("channels remove b"));
    assert!(validate(&dir).addons == 1 && !dir.path().join("_built/b.yaml").exists());
}

#[test]
fn a_copy_is_as_private_as_its_source() {
    let dir = folder(&[("a.yaml", &object("Secret", "a"))]);
    build(&dir).unwrap();
    fs::set_permissions(dir.path().join("a.yaml"), fs::Permissions::from_mode(0o400)).unwrap();
    build(&dir).unwrap();
    assert_eq!(dir.path().join("_built/a.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_mistake_stops_a_build_before_it_writes() {
    let service = object("Service", "a");
    for (file, text, words) in [
        ("b.yaml", "kind: [", "b.yaml, line 1"),
        ("b.yaml", &service, "it is also in"),
        ("b.yaml", "{apiVersion: v1, kind: Service, metadata: {name: b}}", "metadata.namespace is missing"),
        (
            "b.yaml",
            &object("Pod", "b").replace("default}", "default, labels: {addon.kops.k8s.io/name: a}}"),
            "is a, not b",
        ),
        ("a/b.yaml", "", "second file or folder"),
        ("my addon.yaml", "", "annotation key"),
        ("channel.yaml", &object("Service", "b"), "not a channel"),
        (
            "channel.yaml",
            "{Kind: Addons, spec: {addons: [{name: a, manifest: _built/a.yaml, dependOn: []}]}}",
            "dependsOn?",
        ),
    ] {
        let dir = folder(&[("a.yaml", &service), (file, text)]);
        let error = build(&dir).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
        assert!(!dir.path().join("_built").exists() && read(&dir, file) == text);
    }
    assert!(build(scratch()).unwrap_err().message().contains("no manifests"));
}
