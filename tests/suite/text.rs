//! Users' text stays text, and a Secret's values stay secret.

use serde_json::json;

use crate::lab::{Case, merged};

#[test]
fn characters_that_yaml_folds_or_forbids_reach_the_cluster_unchanged() {
    let case = Case::new();
    let text = "a\u{85}b \u{2028} c\u{2029}  d\u{7f}\u{9f}\u{feff}\u{ffff}\u{1f600}";
    let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
    let manifest = format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, namespace: {}}}, data: {{key: \"{escaped}\"}}}}",
        case.ns
    );
    case.write("channel.yaml", manifest);
    case.apply(&[]);
    assert_eq!(case.api.live(&case.config_map("a", ""))["data"]["key"], text);
}

#[test]
fn diff_shows_no_value_of_a_secret_with_a_slip() {
    let case = Case::new();
    let values = json!({"password": "hunter2"});
    let secret = case.object("v1", "Secret", "a", json!({}));
    for slip in [
        json!({"stringdata": values}),
        json!({"password": "hunter2"}),
        json!({"spec": {"stringData": values}}),
        json!({"kind": "secret", "stringData": values}),
        json!({"kind": "Secert", "stringData": values}),
        json!({"kind": "Secrets", "data": values}),
        json!({"apiVersion": "core/v1", "stringData": values}),
    ] {
        case.publish(case.addon(&[&merged(&secret, slip)]));
        case.run(&["diff", &case.url]).never_says("hunter2");
        case.run(&["diff", &case.url, "-ojson"]).never_says("hunter2");
    }
}
