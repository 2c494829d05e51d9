//! The API server's warnings.

use serde_json::json;

use crate::lab::{Case, merged, reference};

#[test]
fn each_is_passed_on_once_with_its_objects() {
    let case = Case::new();
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "baseline"}}});
    case.api.patch(&reference("v1", "Namespace", "", &case.ns), "test", level);
    let agent = |name, image| {
        case.workload("DaemonSet", name, json!({"hostNetwork": true, "containers": [{"name": "a", "image": image}]}))
    };
    for image in ["first", "second"] {
        case.publish(case.addon(&[&agent("a", image), &agent("b", image), &case.config_map("c", image)]));
        for output in [case.run(&["diff", &case.url]).exits(1), case.apply(&[])] {
            assert_eq!(output.stderr.matches("PodSecurity").count(), 1, "{output}");
            output.says(&format!(
                "warning: DaemonSet {0}/a, DaemonSet {0}/b: would violate PodSecurity \"baseline",
                case.ns
            ));
        }
    }
    case.apply(&[]).never_says("PodSecurity");
}

#[test]
fn a_deprecation_shows_also_for_an_object_that_stays_as_it_is() {
    let case = Case::new();
    let mut crd = case.crd("Widget", &["v1"]);
    crd["spec"]["versions"][0] =
        merged(&crd["spec"]["versions"][0], json!({"deprecated": true, "deprecationWarning": "use \"v2\""}));
    case.publish(case.addon(&[&crd, &case.custom("Widget", "v1", "a", json!({}))]));
    let expected = json!([format!("Widget {}/a: use \"v2\"", case.ns)]);
    assert_eq!(case.apply(&["-ojson"]).json()["warnings"], expected);
    assert_eq!(case.run(&["diff", &case.url, "-ojson"]).succeeds().json()["warnings"], expected);
}
