//! A table for each question.

use serde_json::{Value, json};

use super::channel_conflict::{Claim, conflict};
use super::deletion::{Callers, Contents, Declarations, DeleteDecision, LiveCandidate, Needs, judge};
use super::inventory::{Inventory, InventorySources, moved_to};
use super::recreation::forbids_recreating;
use super::refusal::{Cure, Evidence, cure};
use super::{drift, kinds};
use crate::channel::{Addon, Manifest, Record, Selector};
use crate::cluster::{Class, Failure, Metadata, Resource};
use crate::engine::model::*;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::{LAST_APPLIED, Object};
use crate::text::timestamp;

fn entry(hash: &str) -> Addon {
    let manifest = Manifest::Inline { file: "dns.yaml".into(), contents: "".into() };
    Addon { hash: hash.into(), ..Addon::new("dns", "s3://state/channel.yaml", manifest) }
}

/// Release 1 is recorded, and offered.
fn offer() -> Offer {
    let state = AddonState {
        id: AddonId::new("kube-system", "dns"),
        record: Some(entry("1").record()),
        ..AddonState::default()
    };
    Offer::new(entry("1"), state)
}

fn id(kind: &str, name: &str) -> ObjectRef {
    let version = match kind {
        "StatefulSet" => "apps/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "RoleBinding" => "rbac.authorization.k8s.io/v1",
        "Widget" => "example.org/v1",
        _ => "v1",
    };
    ObjectRef::new(version, kind, (!["Namespace", "CustomResourceDefinition"].contains(&kind)).then_some("team"), name)
}

fn map(name: &str) -> Object {
    Object::from_value(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "team"}}),
    )
    .unwrap()
}

fn refused(class: Class) -> Refusal {
    Failure::new(class, "no").into()
}

fn fault() -> Error {
    Error::new(ErrorKind::InvalidFile, "a mistake")
}

#[test]
fn can_this_refusal_be_cured() {
    let none = Evidence::default();
    let own = ["own.example.org".to_owned()];
    let denied = |name: &str| refused(Class::Denied(name.into()));
    let forbidden =
        |why: &str| Refusal::from(Failure::new(Class::Forbidden, format!("configmaps \"a\" is forbidden: {why}")));
    let (by_rbac, by_quota) = (forbidden("User \"x\" cannot patch"), forbidden("exceeded quota: small, requested: 1"));
    let no_namespace = Refusal::from(Failure::new(Class::NotFound, "namespaces \"team\" not found"));
    let [binding, namespace, small, other] =
        [("RoleBinding", "b"), ("Namespace", "team"), ("ResourceQuota", "small"), ("ResourceQuota", "other")]
            .map(|(kind, name)| [id(kind, name)]);
    let far_binding = [ObjectRef { namespace: Some("far".into()), ..id("RoleBinding", "b") }];
    let changing = |changing| Evidence { changing, ..none };
    let by_others = Some(Cure::OtherObjects);
    let table = [
        (refused(Class::Invalid), none, None),
        (refused(Class::Invalid), Evidence { is_redefined: true, ..none }, Some(Cure::NewSchema)),
        (refused(Class::NotFound), Evidence { is_redefined: true, ..none }, Some(Cure::NewKind)),
        (by_rbac.clone(), none, None),
        (by_rbac.clone(), changing(&binding), by_others),
        (by_rbac.clone(), changing(&far_binding), None),
        (by_rbac, Evidence { has_written: true, ..none }, by_others),
        (by_quota.clone(), changing(&binding), None),
        (by_quota.clone(), changing(&other), None),
        (by_quota, changing(&small), by_others),
        (forbidden("violates PodSecurity"), changing(&namespace), by_others),
        (forbidden("violates PodSecurity"), changing(&binding), None),
        (no_namespace.clone(), none, None),
        (no_namespace, changing(&namespace), by_others),
        (refused(Class::AddressTaken), none, None),
        (refused(Class::AddressTaken), Evidence { frees_address: true, ..none }, by_others),
        (refused(Class::AddressTaken), Evidence { has_unblocked: true, ..none }, Some(Cure::Deletion)),
        (refused(Class::WebhookDown("any".into())), none, by_others),
        (denied("own.example.org"), Evidence { own_interceptors: &own, ..none }, by_others),
        (denied("other.example.org"), Evidence { own_interceptors: &own, ..none }, None),
        (refused(Class::Overloaded), none, None),
        (refused(Class::Overloaded), Evidence { is_own_api: true, ..none }, by_others),
        (refused(Class::Unauthorized), Evidence { has_written: true, has_unblocked: true, ..none }, None),
        (Refusal::BeingDeleted, none, by_others),
        (Refusal::Final(fault()), Evidence { is_redefined: true, ..none }, None),
    ];
    for (refusal, evidence, expected) in table {
        assert_eq!(cure(&id("ConfigMap", "a"), &refusal, evidence), expected, "{refusal:?} with {evidence:?}");
    }
    for (version, expected) in
        [("policy/v1beta1", None), ("networking.k8s.io/v1beta1", None), ("gateway.networking.k8s.io/v1", by_others)]
    {
        assert_eq!(
            cure(&ObjectRef::new(version, "Thing", None, "a"), &Refusal::NotServed, none),
            expected,
            "{version}"
        );
    }
}

fn stateful_set(when_deleted: &str, claims: Value) -> Value {
    json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted}, "volumeClaimTemplates": claims}})
}

#[test]
fn would_data_be_deleted() {
    for (kind, live, expected) in [
        ("Namespace", json!({}), Some("Namespace")),
        ("CustomResourceDefinition", json!({}), Some("CustomResourceDefinition")),
        ("PersistentVolume", json!({}), Some("PersistentVolume")),
        ("PersistentVolumeClaim", json!({}), Some("PersistentVolumeClaim")),
        ("StatefulSet", stateful_set("Delete", json!([{}])), Some("PersistentVolumeClaim")),
        ("StatefulSet", stateful_set("Retain", json!([{}])), None),
        ("StatefulSet", stateful_set("Delete", json!([])), None),
        ("Widget", stateful_set("Delete", json!([{}])), None),
        ("ConfigMap", json!({}), None),
    ] {
        let id = id(kind, "a");
        assert_eq!(kinds::data_lost_with(&id, &live).map(|(_, kind)| kind), expected, "{kind} {live}");
        // The same answer keeps it from being recreated, whoever asks for that.
        assert_eq!(forbids_recreating(&id, &live, &json!({}), RecreateConsent::Caller).is_some(), expected.is_some());
    }
}

/// Judges an object that `live` is merged into, and that kOps applied in the second 1000. The addon is `dns`, which
/// this program installed in the second 500.
fn decision(object: ObjectRef, live: Value, setup: impl FnOnce(&mut Candidate, &mut Needs<'_>)) -> DeleteDecision {
    let mut whole = json!({"apiVersion": object.api_version, "kind": object.kind, "metadata": {
        "name": object.name, "uid": "1", "creationTimestamp": timestamp(1000),
        "managedFields": [{"manager": "kops", "operation": "Apply", "time": timestamp(1000)}],
    }});
    json_patch::merge(&mut whole, &live);
    let mut addons = Declarations::default();
    addons.add(&AddonId::new("kube-system", "other"), [&id("ConfigMap", "shared"), &id("Widget", "w")]);
    addons.add_unknown(&AddonId::new("elsewhere", "namesake"));
    addons.applied.insert("2".into(), id("ConfigMap", "twin"));
    let resource = Resource { api_version: "v1".into(), kind: String::new(), plural: String::new(), namespaced: true };
    let provenance = Provenance { since: Some(500), written: [id("ConfigMap", "written").key()].into() }.into();
    let (resource, data) = (resource.into(), DataConsent::Given);
    let mut candidate = Candidate { id: object, resource, selector: None, data, has_finalizers: false, provenance };
    let mut needs = Needs { addons: Some(&addons), ..Needs::default() };
    setup(&mut candidate, &mut needs);
    let (addon, metadata) = (&AddonId::new("kube-system", "dns"), &Metadata::of(&whole).unwrap());
    judge(
        &LiveCandidate { addon, candidate: &candidate, live: &whole, metadata, scope: PruneScope::Everything },
        &needs,
    )
}

/// An empty `reason` stands for a deletion.
#[track_caller]
fn assert_spared(decision: DeleteDecision, reason: &str) {
    match decision {
        DeleteDecision::Spare(found) | DeleteDecision::SpareBackend(found) => {
            assert!(!reason.is_empty() && found.contains(reason), "{found:?} is not {reason:?}");
        }
        other => assert!(reason.is_empty() && other == DeleteDecision::Delete, "{other:?} is not {reason:?}"),
    }
}

#[test]
fn is_it_the_addons() {
    let by = |manager, created, written| {
        let entry = json!({"manager": manager, "operation": "Update", "time": timestamp(written)});
        json!({"creationTimestamp": timestamp(created), "managedFields": [entry]})
    };
    let labelled = |addon| json!({"labels": {"addon.kops.k8s.io/name": addon}});
    let export_of = |uid| json!({"annotations": {LAST_APPLIED: json!({"metadata": {"uid": uid}}).to_string()}});
    for (name, metadata, selector, reason) in [
        ("a", labelled("dns"), "addon.kops.k8s.io/name=dns", ""),
        ("a", labelled("dns"), "tier=web", "no longer match"),
        ("a", json!({"ownerReferences": [{"controller": true}]}), "", "controlled"),
        ("a", by("operator", 1, 1), "", "written by operator"),
        ("a", by("kubectl", 499, 499), "", ""),
        ("a", by("kubectl-client-side-apply", 500, 500), "", "after the addon was installed"),
        ("written", by("kubectl", 1000, 1000), "", "after the addon was installed"),
        ("a", json!({"managedFields": null}), "", "after the addon was installed"),
        ("written", json!({"managedFields": null}), "", ""),
        ("a", by("kops", 1000, 990), "", ""),
        ("a", by("kops", 1000, 600), "", "a copy"),
        ("written", by("kops", 1000, 600), "", ""),
        ("a", export_of("1"), "", ""),
        ("a", export_of("9"), "", "a copy"),
        ("a", json!({"uid": "2"}), "", "the same object as ConfigMap team/twin"),
        ("a", labelled("other"), "", "labelled for the addon other"),
        ("a", labelled("namesake"), "", "labelled for the addon namesake"),
        ("a", labelled("old-name"), "", ""),
        ("a", labelled("stranger"), "!keep", "labelled for the addon stranger"),
    ] {
        let selector = (!selector.is_empty()).then(|| Selector::parse(selector).unwrap().into());
        assert_spared(
            decision(id("ConfigMap", name), json!({"metadata": metadata}), |it, _| it.selector = selector),
            reason,
        );
    }
}

#[test]
fn did_somebody_mean_it_to_go() {
    use DataConsent::*;
    for (kind, live, data, reason) in [
        ("ConfigMap", json!({"metadata": {"annotations": {"channels/prune": "False"}}}), Given, "annotated"),
        ("ConfigMap", json!({}), KindNotNamed, ""),
        ("PersistentVolumeClaim", json!({}), Given, ""),
        ("PersistentVolumeClaim", json!({}), KindNotNamed, "no prune block names"),
        ("PersistentVolumeClaim", json!({}), PredatesRelease, "there before"),
    ] {
        assert_spared(decision(id(kind, "a"), live, |it, _| it.data = data), reason);
    }
}

#[test]
fn does_anything_need_it() {
    let defining = |kind| json!({"spec": {"group": "example.org", "names": {"kind": kind}}});
    let crd = || id("CustomResourceDefinition", "things.example.org");
    type Setup = fn(&mut Needs<'_>);
    let table: [(_, _, Setup, _); 10] = [
        (id("ConfigMap", "shared"), json!({}), |_| (), "the addon other declares it"),
        (id("Namespace", "default"), json!({}), |_| (), "Kubernetes needs it"),
        (id("Namespace", "elsewhere"), json!({}), |_| (), "its record in it"),
        (id("Namespace", "team"), json!({}), |it| it.spared = vec![id("Secret", "kept")].leak(), "which is spared"),
        (crd(), defining("Widget"), |_| (), "has resources of its kind"),
        (crd(), defining("Gadget"), |_| (), ""),
        (crd(), defining("Gadget"), |it| it.contents = Contents::Foreign(id("Widget", "w")), "would go with it"),
        (crd(), defining("Gadget"), |it| it.contents = Contents::Unknown("denied".into()), "is unknown: denied"),
        (id("Service", "a"), json!({}), |it| it.callers = Callers::Staying(id("Widget", "w")), "fails without it"),
        (id("Service", "a"), json!({}), |it| it.callers = Callers::Unknown("denied".into()), "may need it: denied"),
    ];
    for (object, live, setup, reason) in table {
        assert_spared(decision(object, live, |_, needs| setup(needs)), reason);
    }
    assert_eq!(decision(id("Service", "a"), json!({}), |_, it| it.callers = Callers::Leaving), DeleteDecision::Later);
}

#[test]
fn may_another_channel_take_the_addon_over() {
    let kops = |store, cluster| format!("{store}/{cluster}/addons/bootstrap-channel.yaml");
    let ids = |names: &str| -> Vec<_> {
        names.chars().map(|name| id(if name == 'n' { "Namespace" } else { "ConfigMap" }, &name.to_string())).collect()
    };
    for (old, old_objects, new, new_objects, is_refused) in [
        ("a.yaml".into(), "an", "b.yaml".into(), "bn", true),
        ("a.yaml".into(), "ab", "b.yaml".into(), "bc", false),
        ("a.yaml".into(), "", "b.yaml".into(), "b", false),
        ("a.yaml".into(), "a", "b.yaml".into(), "", true),
        (kops("s3://state", "prod"), "a", kops("s3://state", "staging"), "a", true),
        (kops("s3://state/", "prod"), "a", kops("S3://state", "staging"), "a", true),
        (kops("s3://state", "prod"), "a", kops("s3://moved", "prod"), "a", false),
        (kops("s3://state", "prod"), "a", kops("s3://moved", "staging"), "a", false),
        (kops("file:///state", "prod"), "a", kops("file:///state", "staging"), "a", false),
    ] {
        let (old_objects, new_objects) = (ids(old_objects), ids(new_objects));
        let installed = Claim { channel: &old, objects: old_objects.iter().collect() };
        let offered = Claim { channel: &new, objects: new_objects.iter().collect() };
        assert_eq!(conflict(&installed, &offered).is_some(), is_refused, "{old} {new}");
    }
}

#[test]
fn has_it_drifted() {
    let update = |changes_content| Change::Planned(Plan::Update { changes_content, repair: None });
    for (row, (change, exists, expected)) in [
        (Change::Planned(Plan::Leave), Some(true), false),
        (update(false), Some(true), false),
        (update(true), Some(true), true),
        (Change::Planned(Plan::Create), Some(false), true),
        (Change::Deferred(None), Some(true), false),
        (Change::Deferred(None), Some(false), true),
        (Change::Deferred(None), None, false),
        (Change::Refused(Refusal::Final(fault())), Some(true), true),
        (Change::Refused(refused(Class::Unreachable)), None, false),
    ]
    .into_iter()
    .enumerate()
    {
        let object = ObjectChange { exists, ..ObjectChange::new(map("a"), change) };
        assert_eq!(drift::has_drifted(&object), expected, "row {row}");
    }
}

#[test]
fn which_objects_does_the_addon_have() {
    let objects = |names: &str| names.chars().map(|name| map(&name.to_string())).collect::<Vec<_>>();
    let release = |names: Option<&str>| names.map(|names| Release { objects: objects(names), ..Release::default() });
    let ids = |names| objects(names).into_iter().map(|object| object.id).collect();
    // Each letter is an object: pending, recorded, earlier and labelled give current, outgoing and dropped.
    for (pending, recorded, earlier, labelled, expected) in [
        (None, Some("ab"), "", "", ["ab", "", ""]),
        (None, Some("ab"), "bcc", "x", ["ab", "", "c"]),
        (Some("bc"), Some("ab"), "ad", "", ["bc", "a", "d"]),
        (Some("bc"), None, "", "x", ["bc", "", ""]),
        (None, None, "ax", "x", ["x", "", "a"]),
        (None, Some(""), "", "x", ["", "", ""]),
    ] {
        let (pending, recorded) = (release(pending), release(recorded));
        let found = Inventory::of(InventorySources {
            pending,
            recorded,
            earlier: ids(earlier),
            labelled: ids(labelled),
            unread: None,
        });
        assert_eq!([found.current, found.outgoing, found.dropped], expected.map(ids));
    }
}

#[test]
fn a_record_has_no_objects_once_its_addon_has_moved() {
    let old = offer().state;
    let elsewhere = |channel: &str| {
        let record = Some(Record { channel: channel.into(), ..entry("1").record() });
        AddonState { id: AddonId::new("team", "dns"), record, ..AddonState::default() }
    };
    for (other_channel, offered_in, expected) in [
        (None, Some("kube-system"), None),
        (None, Some("team"), Some("team")),
        (Some("s3://state/channel.yaml"), None, Some("team")),
        (Some("s3://state/channel.yaml"), Some("kube-system"), None),
        (Some("s3://other/channel.yaml"), None, None),
    ] {
        let recorded: Vec<_> = other_channel.map(elsewhere).into_iter().chain([old.clone()]).collect();
        let offers =
            offered_in.map(|namespace| Offer { addon: Addon { namespace: namespace.into(), ..entry("1") }, ..offer() });
        let survey = Survey { offers: Vec::from_iter(offers), ..Survey::default() };
        assert_eq!(moved_to(&old, &recorded, &survey), expected, "{other_channel:?} {offered_in:?}");
    }
}
