//! Rules 1 to 4 of docs/repair.md, as tables. Each row gives an object, its owners and a manifest, and then what the
//! repair makes of them. Rows whose name starts with "not" show where a rule must hold back.

use serde_json::{Value, json};

use super::{Ownership, Takeover};
use crate::manifest::LAST_APPLIED;
use crate::ownership::FieldsEntry;
use crate::ownership::path::{Path, Segment, spelt};

/// Entries of managedFields, each as `MANAGER OPERATION VERSION [SUBRESOURCE]: PATH PATH...`.
type Owners = &'static [&'static str];

#[derive(Default)]
struct Row {
    name: &'static str,
    owners: Owners,
    /// The object and the manifest are a `v1` ConfigMap, unless they give another kind.
    live: Value,
    manifest: Value,
    dead_versions: &'static [&'static str],
    respelt: &'static str,
    pinned: &'static str,
    kept: &'static str,
    injected: &'static str,
    /// `None` if the owners must stay as they are.
    owners_after: Option<Owners>,
    /// What the apply then removes.
    removals: &'static str,
    /// Each as `REASON FORMER-OWNER PATH`.
    repairs: &'static [&'static str],
}

/// Reads a path as a report spells it.
fn path(mut text: &str) -> Path {
    let mut segments = Vec::new();
    while !text.is_empty() {
        let (segment, rest) = if let Some(quoted) = text.strip_prefix("[\"") {
            let (name, rest) = quoted.split_once("\"]").unwrap();
            (Segment::field(name), rest)
        } else if let Some(keyed) = text.strip_prefix("[name=") {
            let (name, rest) = keyed.split_once(']').unwrap();
            (Segment::key(&json!({"name": name}), &["name".into()]), rest)
        } else {
            let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
            assert!(!name.is_empty(), "cannot read {text}");
            (Segment::field(name), rest)
        };
        segments.push(segment);
        text = rest.trim_start_matches('.');
    }
    segments
}

fn paths(text: &str) -> Vec<Path> {
    text.split_whitespace().map(path).collect()
}

fn spelt_all<'a>(paths: impl IntoIterator<Item = &'a Path>) -> String {
    paths.into_iter().map(|path| spelt(path)).collect::<Vec<_>>().join(" ")
}

fn entries(owners: Owners) -> Vec<FieldsEntry> {
    let entry = |line: &&str| {
        let (writer, fields) = line.split_once(':').unwrap();
        let words: Vec<_> = writer.split(' ').collect();
        let entry = FieldsEntry::new(words[0], words[1], words[2], paths(fields).into_iter().collect());
        FieldsEntry { subresource: words.get(3).copied().unwrap_or_default().into(), ..entry }
    };
    owners.iter().map(entry).collect()
}

fn lines(entries: &[FieldsEntry]) -> Vec<String> {
    let line = |FieldsEntry { manager, operation, api_version, subresource, fields, .. }: &FieldsEntry| {
        format!("{manager} {operation} {api_version} {subresource}: {}", spelt_all(fields.iter()))
    };
    let mut lines: Vec<_> = entries.iter().map(line).collect();
    lines.sort();
    lines
}

fn object(fields: &Value) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}});
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object["metadata"]["name"] = "sample".into();
    object
}

/// `live`, with a last-applied annotation that holds `applied`.
fn annotated(mut live: Value, applied: Value) -> Value {
    live["metadata"]["annotations"][LAST_APPLIED] = object(&applied).to_string().into();
    live
}

fn check(rows: impl IntoIterator<Item = Row>) {
    for row in rows {
        let ownership = Ownership {
            kept: paths(row.kept),
            entries: entries(row.owners),
            dead_versions: row.dead_versions.iter().map(ToString::to_string).collect(),
            respelt: paths(row.respelt),
            pinned: paths(row.pinned),
            injected: paths(row.injected).into_iter().collect(),
            ..Ownership::default()
        };
        let live = object(&row.live);
        let manifest = object(&row.manifest);
        let takeover = Takeover::plan(&live, &manifest, &ownership);

        let mut repairs = Vec::new();
        for repair in takeover.repairs() {
            let owner = repair.former_owner.as_deref().unwrap_or("nobody");
            repairs.push(format!("{} {owner} {}", repair.reason, repair.path));
        }
        let owners_after = entries(row.owners_after.unwrap_or(row.owners));
        assert_eq!(lines(&takeover.after()), lines(&owners_after), "owners: {}", row.name);
        assert_eq!(spelt_all(&takeover.removals()), row.removals, "removals: {}", row.name);
        assert_eq!(repairs, row.repairs, "repairs: {}", row.name);
        assert_eq!(takeover.is_needed(), !row.repairs.is_empty(), "{}", row.name);
    }
}

/// A release that drops `data.b`.
fn dropping_b() -> Row {
    Row { live: json!({"data": {"a": "1", "b": "2"}}), manifest: json!({"data": {"a": "1"}}), ..Row::default() }
}

#[test]
fn predecessor() {
    check([
        Row {
            name: "kOps' own updates",
            owners: &["kops Update v1: data.a data.b"],
            owners_after: Some(&["kops Apply v1: data.a data.b"]),
            removals: "data.b",
            repairs: &["predecessor kops metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "a client-side apply beside our entry",
            owners: &["kops Apply v1: data.a", "kubectl-client-side-apply Update v1: data.a data.b"],
            owners_after: Some(&["kops Apply v1: data.a data.b"]),
            removals: "data.b",
            repairs: &["predecessor kubectl-client-side-apply metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "entries at several live versions become one at the manifest's",
            owners: &["kops Update v1beta1: data.a", "kops Update v2: data.b"],
            owners_after: Some(&["kops Apply v1: data.a data.b"]),
            removals: "data.b",
            repairs: &["predecessor kops metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "not for a field that the server does not allow removing",
            owners: &["kops Update v1: data.a data.b"],
            pinned: "data.b",
            owners_after: Some(&["kops Apply v1: data.a", "kops-unremovable Update v1: data.b"]),
            repairs: &["predecessor kops metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "not for our own entry, which needs no repair",
            owners: &["kops Apply v1: data.a data.b"],
            removals: "data.b",
            ..dropping_b()
        },
        Row {
            name: "not for a person's edit",
            owners: &["kops Apply v1: data.a", "kubectl-edit Update v1: data.b"],
            ..dropping_b()
        },
        Row {
            name: "not for what kOps wrote through a subresource",
            owners: &["kops Apply v1: data.a", "kops Update v1 scale: data.b"],
            ..dropping_b()
        },
    ]);
}

#[test]
fn record() {
    let annotations = json!({"annotations": {"addons.k8s.io/dns": "{}", "note": "old"}});
    let namespace = || Row {
        live: json!({"kind": "Namespace", "metadata": annotations}),
        manifest: json!({"kind": "Namespace", "metadata": {"annotations": {}}}),
        ..Row::default()
    };
    check([
        Row {
            name: "a record moves out of the way, and another annotation goes",
            owners: &[r#"kops Update v1: metadata.annotations["addons.k8s.io/dns"] metadata.annotations.note"#],
            owners_after: Some(&[
                "kops Apply v1: metadata.annotations.note",
                r#"channels Update v1: metadata.annotations["addons.k8s.io/dns"]"#,
            ]),
            removals: "metadata.annotations.note",
            repairs: &[
                "predecessor kops metadata.managedFields",
                r#"record kops metadata.annotations["addons.k8s.io/dns"]"#,
            ],
            ..namespace()
        },
        Row {
            name: "not for a record that the manifest declares",
            owners: &[r#"kops Apply v1: metadata.annotations["addons.k8s.io/dns"]"#],
            manifest: json!({"kind": "Namespace", "metadata": annotations}),
            ..namespace()
        },
        Row {
            name: "not for a record that the apply would leave anyway",
            owners: &[r#"kubectl-annotate Update v1: metadata.annotations["addons.k8s.io/dns"]"#],
            ..namespace()
        },
        Row {
            name: "not on any other kind",
            owners: &[r#"kops Apply v1: metadata.annotations["addons.k8s.io/dns"]"#],
            live: json!({"metadata": annotations}),
            manifest: json!({"metadata": {"annotations": {}}}),
            removals: r#"metadata.annotations["addons.k8s.io/dns"]"#,
            ..Row::default()
        },
    ]);
}

#[test]
fn dead_version() {
    check([
        Row {
            name: "anybody's entry is relabelled, and keeps its fields",
            owners: &["kops Apply v1: data.a", "operator Apply v1beta1: data.b"],
            dead_versions: &["v1beta1"],
            owners_after: Some(&["kops Apply v1: data.a", "operator Apply v1: data.b"]),
            repairs: &["dead-version operator metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "it joins the entry that its manager has at the live version",
            owners: &["operator Update v1: data.a", "operator Update v1beta1: data.b"],
            dead_versions: &["v1beta1"],
            owners_after: Some(&["operator Update v1: data.a data.b"]),
            repairs: &["dead-version operator metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "our own entry can remove fields again",
            owners: &["kops Apply v1beta1: data.a data.b"],
            dead_versions: &["v1beta1"],
            owners_after: Some(&["kops Apply v1: data.a data.b"]),
            removals: "data.b",
            repairs: &["dead-version kops metadata.managedFields"],
            ..dropping_b()
        },
        Row {
            name: "not for a version that is still served",
            owners: &["kops Apply v1: data.a", "operator Update v1beta1: data.b"],
            dead_versions: &["v1alpha1"],
            ..dropping_b()
        },
    ]);
}

#[test]
fn last_applied() {
    let after_applying = |applied| Row {
        owners: &["before-first-apply Update v1: data.a data.b"],
        live: annotated(dropping_b().live, applied),
        ..dropping_b()
    };
    let both = || after_applying(json!({"data": {"a": "1", "b": "2"}}));
    check([
        Row {
            name: "a dropped value that the annotation has",
            owners_after: Some(&["kops Apply v1: data.b", "before-first-apply Update v1: data.a"]),
            removals: "data.b",
            repairs: &["last-applied before-first-apply data.b"],
            ..both()
        },
        Row {
            name: "the same from kubectl, with a quantity that the server respelt",
            owners: &["kubectl Update v1: spec.cpu"],
            live: annotated(json!({"spec": {"cpu": "500m"}}), json!({"spec": {"cpu": 0.5}})),
            manifest: json!({"spec": {}}),
            owners_after: Some(&["kops Apply v1: spec.cpu"]),
            removals: "spec.cpu",
            repairs: &["last-applied kubectl spec.cpu"],
            ..Row::default()
        },
        Row {
            name: "a value that is still declared too, if the apply removes the annotation",
            owners: &[
                r#"kops Apply v1: metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]"#,
                "before-first-apply Update v1: data.a data.b",
            ],
            owners_after: Some(&[r#"kops Apply v1: data.a data.b metadata.annotations
                metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]"#]),
            removals: "data.b metadata.annotations",
            repairs: &["last-applied before-first-apply data.a", "last-applied before-first-apply data.b"],
            ..both()
        },
        Row { name: "not for a value that has changed since", ..after_applying(json!({"data": {"a": "1", "b": "0"}})) },
        Row { name: "not for a value that the annotation lacks", ..after_applying(json!({"data": {"a": "1"}})) },
        Row {
            name: "not if the annotation came from an export",
            ..after_applying(json!({"metadata": {"uid": "1"}, "data": {"a": "1", "b": "2"}}))
        },
        Row { name: "not without the annotation", live: dropping_b().live, ..both() },
        Row { name: "not from any other manager", owners: &["kubectl-edit Update v1: data.a data.b"], ..both() },
        Row { name: "not for a field that the server does not allow removing", pinned: "data.b", ..both() },
    ]);
}

#[test]
fn dropped() {
    let dropping_container = || Row {
        live: json!({"containers": [{"name": "main"}, {"name": "old", "image": "1", "tty": true}]}),
        manifest: json!({"containers": [{"name": "main"}]}),
        ..Row::default()
    };
    let dropping_account = || Row {
        owners: &["kops Apply v1: spec.serviceAccountName"],
        live: json!({"spec": {"containers": [], "serviceAccount": "old", "serviceAccountName": "old"}}),
        manifest: json!({"spec": {"containers": []}}),
        ..Row::default()
    };
    let dropping_text = || Row {
        live: json!({"kind": "Secret", "data": {"a": "MQ==", "b": "Mg=="}}),
        manifest: json!({"kind": "Secret", "data": {"a": "MQ=="}}),
        ..Row::default()
    };
    check([
        Row {
            name: "a field that an updater shares with us",
            owners: &["kops Apply v1: data.a data.b", "creator Update v1: data.a data.b"],
            owners_after: Some(&["kops Apply v1: data.a data.b", "creator Update v1: data.a"]),
            removals: "data.b",
            repairs: &["dropped creator data.b"],
            ..dropping_b()
        },
        Row {
            name: "a list item goes whole, with what others have in it",
            owners: &[
                "kops Apply v1: containers[name=old].image",
                "creator Update v1: containers[name=main] containers[name=old] containers[name=old].name",
                "kubectl-edit Update v1: containers[name=old].tty",
            ],
            owners_after: Some(&[
                "kops Apply v1: containers[name=old] containers[name=old].image",
                "creator Update v1: containers[name=main]",
            ]),
            removals: "containers[name=old]",
            repairs: &["dropped creator containers[name=old]", "dropped kubectl-edit containers[name=old]"],
            ..dropping_container()
        },
        Row {
            name: "of a struct, only our own fields go",
            owners: &["kops Apply v1: probe.path", "creator Update v1: probe.path probe.period"],
            live: json!({"probe": {"path": "/", "period": 1}}),
            manifest: json!({}),
            owners_after: Some(&["kops Apply v1: probe.path", "creator Update v1: probe.period"]),
            removals: "probe.path",
            repairs: &["dropped creator probe.path"],
            ..Row::default()
        },
        Row {
            name: "both names of a service account go together",
            owners_after: Some(&["kops Apply v1: spec.serviceAccount spec.serviceAccountName"]),
            removals: "spec.serviceAccount spec.serviceAccountName",
            repairs: &["dropped nobody spec.serviceAccount"],
            ..dropping_account()
        },
        Row {
            name: "a Secret's key that was applied as text",
            owners: &["kops Apply v1: stringData.b"],
            owners_after: Some(&["kops Apply v1: data.b stringData.b"]),
            removals: "data.b",
            repairs: &["dropped kops data.b"],
            ..dropping_text()
        },
        Row {
            name: "a field that we hold under another version's spelling",
            owners: &["kops Apply v2: data.bee"],
            respelt: "data.b",
            owners_after: Some(&["kops Apply v1: data.b data.bee"]),
            removals: "data.b",
            repairs: &["dropped kops data.b"],
            ..dropping_b()
        },
        Row {
            name: "not from another applier",
            owners: &["kops Apply v1: containers[name=old]", "operator Apply v1: containers[name=old]"],
            ..dropping_container()
        },
        Row {
            name: "not from a subresource",
            owners: &["kops Apply v1: data.a data.b", "autoscaler Update v1 scale: data.b"],
            ..dropping_b()
        },
        Row {
            name: "not for a list item that was never ours",
            owners: &["kops Apply v1: containers[name=main]", "injector Update v1: containers[name=old]"],
            ..dropping_container()
        },
        Row {
            name: "not for a field that the server does not allow removing",
            owners: &["kops Apply v1: data.a data.b", "creator Update v1: data.b"],
            pinned: "data.b",
            ..dropping_b()
        },
        Row {
            name: "not for a service account that the release replaces",
            manifest: json!({"spec": {"containers": [], "serviceAccountName": "new"}}),
            ..dropping_account()
        },
        Row {
            name: "not for a Secret's key that somebody has set since",
            owners: &["kops Apply v1: stringData.b", "kubectl-edit Update v1: data.b"],
            ..dropping_text()
        },
    ]);
}

#[test]
fn shared() {
    let dropping_struct = || Row {
        live: json!({"spec": {"tuning": {"ours": 1, "theirs": 2}}}),
        manifest: json!({"spec": {}}),
        ..Row::default()
    };
    check([
        Row {
            name: "we let go of a dropped struct in which another manager has a field",
            owners: &["kops Apply v1: spec.tuning spec.tuning.ours", "operator Update v1: spec.tuning.theirs"],
            owners_after: Some(&["kops Apply v1: spec.tuning.ours", "operator Update v1: spec.tuning.theirs"]),
            removals: "spec.tuning.ours",
            repairs: &["shared kops spec.tuning"],
            ..dropping_struct()
        },
        Row {
            name: "not if nobody else has a field in it",
            owners: &["kops Apply v1: spec.tuning spec.tuning.ours"],
            removals: "spec.tuning",
            ..dropping_struct()
        },
        Row {
            name: "not if the other holds the struct itself, which keeps it",
            owners: &[
                "kops Apply v1: spec.tuning spec.tuning.ours",
                "operator Apply v1: spec.tuning spec.tuning.theirs",
            ],
            removals: "spec.tuning.ours",
            ..dropping_struct()
        },
        Row {
            name: "not for a struct with a schema, of which we hold only fields",
            owners: &["kops Apply v1: spec.tuning.ours", "operator Update v1: spec.tuning.theirs"],
            removals: "spec.tuning.ours",
            ..dropping_struct()
        },
        Row {
            name: "not while the release declares the struct",
            owners: &["kops Apply v1: spec.tuning spec.tuning.ours", "operator Update v1: spec.tuning.theirs"],
            manifest: json!({"spec": {"tuning": {"ours": 1}}}),
            ..dropping_struct()
        },
    ]);
}

#[test]
fn what_is_left_to_others() {
    check([
        Row {
            name: "a kept field that we alone hold",
            owners: &["kops Apply v1: data.a data.b"],
            kept: "data.b",
            owners_after: Some(&["kops Apply v1: data.a"]),
            repairs: &["handed-over kops data.b"],
            ..dropping_b()
        },
        Row {
            name: "a kept field that somebody else holds too",
            owners: &["kops Apply v1: data.a data.b", "operator Update v1: data.b"],
            kept: "data.b",
            ..dropping_b()
        },
        Row {
            name: "a webhook's field in a dropped struct",
            owners: &["kops Apply v1: spec.tuning.ours"],
            injected: "spec.tuning.theirs",
            owners_after: Some(&[
                "kops Apply v1: spec.tuning.ours",
                "before-first-apply Update v1: spec.tuning.theirs",
            ]),
            removals: "spec.tuning.ours",
            repairs: &["shared kops spec.tuning"],
            live: json!({"spec": {"size": 1, "tuning": {"ours": 1, "theirs": 2}}}),
            manifest: json!({"spec": {"size": 1}}),
            ..Row::default()
        },
    ]);
}
