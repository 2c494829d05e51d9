//! Tables for the policy's format, its patches and its windows.

use serde_json::{Value, json};

use super::{AddonPolicy, Policy, Schema, is_policy};
use crate::manifest::Object;

fn parse(entries: &str) -> Result<Policy, String> {
    Policy::parse("p.yaml", format!("kind: AddonPolicy\naddons:\n{entries}")).map_err(|error| error.to_string())
}

fn of_dns(fields: &str) -> AddonPolicy {
    parse(&format!("- {{name: dns, {fields}}}")).unwrap().of("dns")
}

#[test]
fn a_slip_is_refused_with_its_line_and_the_nearest_word() {
    for (field, expected) in [
        ("aproval: manual", "Did you mean approval?"),
        ("approval: manaul", "Did you mean manual?"),
        ("approval: true", "Use one of manual, auto, none"),
        ("name: again", "name is repeated"),
        ("canary:", "canary has no value"),
        ("canary: {sook: 1m}", "Did you mean soak?"),
        ("canary: {nodes: 0}", "from 1 to 50"),
        ("canary: {nodeSelector: 'a: b'}", "key=value"),
        ("health: {timeout: 5}", "units"),
        ("health: {rollback: ture}", "Did you mean true?"),
        ("window: {schedule: '0 2 * * sat'}", "has no duration"),
        ("window: {schedule: '0 0 2 * * sat', duration: 1h}", "five fields"),
        ("window: {schedule: '0 2 30 feb *', duration: 1h}", "no such day"),
        ("window: {schedule: '0 2 * * *', duration: 1h, timeZone: Europe/Berln}", "Did you mean Europe/Berlin?"),
        ("ignore: [{target: {kind: A}, paths: [data.key]}]", "JSON pointer"),
        ("ignore: [{target: {kind: A}, paths: [/metadata/labels/a.org/b]}]", "~1"),
        ("ignore: [{target: {}, paths: [/data]}]", "names nothing"),
        ("ignore: [{target: {labelSelector: ' '}, paths: [/data]}]", "names nothing"),
        ("patches: [{target: {name: '*dns'}, patch: {}}]", "regular expression"),
        ("patches: [{patch: {spec: {}}}]", "has no target"),
        ("patches: [{target: {kind: A}, patch: [{op: repalce, path: /a}]}]", "Did you mean replace?"),
        ("patches: [{target: {kind: A}, patch: [{op: add, path: /a}]}]", "needs a value"),
        ("patches: [{target: {kind: A}, patch: 'a: ['}]", "of the patch"),
        ("patches: [{target: {kind: A}, patch: {a: {$patch: remove}}}]", "delete, replace or merge"),
    ] {
        let error = parse(&format!("- name: dns\n  {field}\n")).unwrap_err();
        assert!(error.contains("p.yaml, line 4,") && error.contains(expected), "{field}: {error}");
    }
}

#[test]
fn only_an_empty_list_clears_the_policy() {
    assert!(Policy::parse("p", Policy::default().text()).unwrap().is_empty());
    for (text, expected) in [
        ("", "empty"),
        ("kind: AddonPolicy", "has no addons"),
        ("kind: AddonPolicy\naddons:\n", "addons has no value"),
        ("{kind: AddonPolicy, version: 2, addons: [], later: 1}", "only version 1"),
        ("{kind: AddonPolicy, addons: []}\n---\n{kind: AddonPolicy, addons: []}", "one document"),
        (&"#".repeat(600_000), "limit of 512 KiB"),
    ] {
        assert!(Policy::parse("p", text).unwrap_err().to_string().contains(expected), "{expected}");
    }
    assert!(is_policy(b"kind: AdonPolicy\naddons: []") && !is_policy(b"kind: Addons\nspec: {addons: []}"));
}

#[test]
fn later_entries_add_patches_and_replace_the_rest() {
    let patch = "patches: [{target: {kind: A}, patch: {a: 1}}]";
    let entries =
        format!("- {{name: '*', Approval: Manual, canary: {{}}, {patch}}}\n- {{name: d?s.*, canary: none, {patch}}}");
    let policy = parse(&entries).unwrap();
    let told = |name| {
        let of = policy.of(name);
        (of.patches.len(), of.needs_approval, of.canary.is_some())
    };
    assert_eq!([told("dns.example.org"), told("dns")], [(2, true, false), (1, true, true)]);
}

#[test]
fn the_digest_follows_the_meaning_of_patches() {
    let digest = |patch| of_dns(&format!("patches: [{{target: {{kind: A}}, patch: {patch}}}]")).patches_digest();
    assert_eq!(digest("{a: 1, b: 2}"), digest(r#"'{"b": 2, "a": 1} # why'"#));
    assert_ne!(digest("{a: 1}"), digest("{a: 2}"));
    assert_eq!(&digest("{a: 1}")[..12], "764034ce9441", "clusters store this");
    assert_eq!(of_dns("approval: manual").patches_digest(), "");
}

fn patched(patch: Value) -> Result<Value, String> {
    let keyed = |keys| json!({"x-kubernetes-list-map-keys": keys});
    let lists = json!({"ports": keyed(json!(["port", "protocol"])), "tags": {"x-kubernetes-list-type": "set"}});
    let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"properties": lists}}}});
    let crd =
        json!({"spec": {"group": "a.org", "names": {"kind": "A"}, "versions": [{"name": "v1", "schema": schema}]}});
    let ports = json!([{"port": 53, "protocol": "UDP"}, {"port": 53}]);
    let spec = json!({"ports": ports, "tags": ["a"], "args": ["a"], "map": {"a": 1, "b": 2}});
    let object = json!({"apiVersion": "a.org/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec});
    let object = Object::from_value(object).unwrap();
    let policy = of_dns(&format!("patches: [{{target: {{kind: A}}, patch: {patch}}}]"));
    let result = policy.patches[0].apply(&object, Schema::defined_by(&crd, &object.id).unwrap())?;
    Ok(result.map(|object| object.value()["spec"].take()).unwrap_or_default())
}

#[test]
fn the_schema_says_how_each_list_is_merged() {
    let udp = json!({"port": 53, "protocol": "UDP"});
    for (field, patch, expected) in [
        ("map", json!({"a": null, "c": 3}), json!({"b": 2, "c": 3})),
        ("map", json!({"$patch": "replace", "c": 3}), json!({"c": 3})),
        ("map", json!({"$patch": "delete"}), Value::Null),
        ("args", json!(["b"]), json!(["b"])),
        ("tags", json!(["b", "a"]), json!(["a", "b"])),
        ("ports", json!([{"port": 1}, {"port": 53, "x": 1}]), json!([udp, {"port": 53, "x": 1}, {"port": 1}])),
        ("ports", json!([{"port": 53, "protocol": "TCP", "$patch": "delete"}]), json!([udp])),
        ("ports", json!([{"port": 1}, {"$patch": "replace"}]), json!([{"port": 1}])),
    ] {
        assert_eq!(patched(json!({"spec": {field: patch}})).unwrap()[field], expected, "{patch}");
    }
    assert_eq!(patched(json!({"$patch": "delete"})), Ok(Value::Null));
}

#[test]
fn a_patch_that_does_not_fit_says_where() {
    let doubling: Vec<_> =
        (0..40).map(|n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")})).collect();
    for (patch, expected) in [
        (json!({"spec": {"ports": [{"name": "a"}]}}), "spec: ports: an item of the patch lacks its key"),
        (json!({"spec": {"ports": [{"port": 1, "$patch": "delete"}]}}), "no item"),
        (json!({"spec": {"args": [{"$patch": "delete"}]}}), "no keys"),
        (json!([{"op": "replace", "path": "/spec/gone", "value": 1}]), "step 1 fails at /spec/gone"),
        (json!([{"op": "replace", "path": "/metadata/name", "value": "b"}]), "kind or name"),
        (json!(doubling), "larger than 3 MiB"),
    ] {
        let error = patched(patch).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_secret_is_patched_under_the_names_that_its_manifest_has() {
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "1", "b": "1"}});
    for (patch, expected) in [
        (json!({"stringData": {"a": null, "b": "2"}}), json!({"b": "Mg=="})),
        (json!([{"op": "replace", "path": "/stringData/a", "value": "2"}]), json!({"a": "Mg==", "b": "MQ=="})),
        (json!([{"op": "add", "path": "/stringData/c", "value": "2"}]), json!({"a": "MQ==", "b": "MQ==", "c": "Mg=="})),
    ] {
        let policy = of_dns(&format!("patches: [{{target: {{kind: Secret}}, patch: {patch}}}]"));
        let patched = policy.patches[0].apply(&Object::from_value(secret.clone()).unwrap(), Schema::default());
        assert_eq!(patched.unwrap().unwrap().value()["data"], expected);
    }
}

#[test]
fn a_comparison_hides_what_may_be_a_secret() {
    for (target, is_shown) in
        [("kind: ConfigMap", true), ("kind: Secret", false), ("kind: Secert", false), ("name: a", false)]
    {
        let policy =
            parse(&format!("- {{name: a, patches: [{{target: {{{target}}}, patch: {{data: {{a: hunter2}}}}}}]}}"));
        assert_eq!(policy.unwrap().shown().contains("hunter2"), is_shown, "{target}");
    }
}

/// The clock is an argument, so it stands wherever the table puts it. Berlin skips 02:00 to 03:00 on 29 March 2026,
/// and has that hour twice on 25 October.
#[test]
fn a_window_follows_its_zone_across_daylight_saving_time() {
    let second = |time: &str| format!("2026-{time}Z").parse::<jiff::Timestamp>().unwrap().as_second();
    for (schedule, now, closed_until) in [
        ("0 2 * * sat", "03-28T00:59:59", Some("03-28T01:00")),
        ("0 2 * * sat", "03-28T01:00", None),
        ("0 2 * * sat", "03-28T01:59:59", None),
        ("0 2 * * sat", "03-28T02:00", Some("04-04T00:00")),
        ("30 2 * * SUN", "03-29T00:59", Some("03-29T01:00")),
        ("30 2 * * 0,6", "03-29T01:59", None),
        ("30 2,14 * * sun", "03-29T01:59", None),
        ("30 2 * * 7", "03-29T02:00", Some("04-05T00:30")),
        ("0 2 * * sun", "10-25T00:30", None),
        ("0 2 * * sun", "10-25T01:30", Some("11-01T01:00")),
    ] {
        let policy = of_dns(&format!("window: {{schedule: '{schedule}', duration: 1h, timeZone: europe/berlin}}"));
        assert_eq!(policy.window.unwrap().closed_until(second(now)), closed_until.map(second), "{schedule} at {now}");
    }
}
