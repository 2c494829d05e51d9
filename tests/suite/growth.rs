//! Requests grow no faster than the job. `make bench` has the times.

use serde_json::{Map, Value, json};

use crate::lab::{Addon, Case, merged};

#[test]
fn dry_runs_do_not_grow_with_an_objects_keys() {
    let case = Case::new();
    let keys: Map<_, _> = (0..600).map(|index| (format!("k{index}"), json!("x"))).collect();
    let wide = merged(&case.config_map("wide", "1"), json!({"data": keys}));
    case.api.create(&wide, "kubectl");
    case.publish(case.addon(&[&case.config_map("wide", "2")]));
    let requests = case.requests_during(|| case.apply(&[]));
    assert!(requests.iter().filter(|sent| sent.name == "wide").count() < 10, "{requests:?}");
}

#[test]
fn thousands_of_dropped_list_items_go_in_one_repair() {
    let case = Case::new();
    let env: Vec<_> = (0..3000).map(|index| json!({"name": format!("V{index}"), "value": "x"})).collect();
    let agent = |env: &[Value]| case.workload("DaemonSet", "agent", crate::repair::pasts::main(json!({"env": env})));
    case.api.create(&agent(&env), "some-installer");
    case.api.apply(&agent(&env), "kops");
    case.converge(&[&agent(&env[..20])]);
    case.assert_fresh(&agent(&env[..20]));
}

#[test]
fn each_node_is_marked_once_however_many_addons_ask() {
    let case = Case::new();
    (0..10).for_each(|index| _ = case.add_node(&format!("node-{index}"), json!({})));
    let cases: Vec<_> = (0..4).map(|_| case.sibling()).collect();
    let marks = ["1", "2"].map(|value| {
        let release = |it: &Case| it.addon(&[&it.config_map("a", value)]).with("needsRollingUpdate", "all");
        case.publish_all(&cases.iter().map(release).collect::<Vec<_>>().iter().collect::<Vec<_>>());
        case.writes_during(|| case.apply(&[])).iter().filter(|sent| sent.resource == "nodes").count()
    });
    assert_eq!(marks, [0, 10]);
}

#[test]
fn requests_grow_in_step_with_a_chain_of_dependencies() {
    let [few, many] = [3, 12].map(|count| {
        let case = Case::new();
        let cases: Vec<_> = (0..count).map(|_| case.sibling()).collect();
        let [_, upgrade] = ["one", "two"].map(|name| {
            let release = |(index, it): (usize, &Case)| -> Addon {
                let before: Vec<_> = cases[..index].last().map(|it| it.name.as_str()).into_iter().collect();
                it.addon(&[&it.config_map(name, "1")]).pruning(&["ConfigMap"]).with("dependsOn", before)
            };
            case.publish_all(&cases.iter().enumerate().map(release).collect::<Vec<_>>().iter().collect::<Vec<_>>());
            case.requests_during(|| case.apply(&[])).len()
        });
        upgrade
    });
    assert!(many <= 5 * few, "{few} and {many} requests");
}

#[test]
fn a_long_default_name_is_not_copied_into_every_entry() {
    let case = Case::new();
    let entries = "  - {manifest: a.yaml}\n".repeat(2000);
    case.write(
        "channel.yaml",
        format!("kind: Addons\nmetadata: {{name: {}}}\nspec:\n  addons:\n{entries}", "a".repeat(1 << 20)),
    );
    let output = case.try_apply(&[]).fails().says("cannot be an annotation key");
    assert!(output.stderr.len() + output.stdout.len() < 1 << 20);
}
