//! The static pod and the alert rules. The unit is checked in `.ci/run`, where systemd can be counted on.

use super::broken;
use crate::lab::{Call, Case, reference};

const POD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/static-pod.yaml");
const ALERTS: &str = include_str!("../../../packaging/alerts.yaml");

#[test]
fn the_static_pod_is_valid_and_its_command_line_works() {
    let case = Case::new();
    case.run(&["apply", "channel", POD, "--yes"]).succeeds();
    let pod = reference("v1", "Pod", "kube-system", "channels");
    let container = case.api.live(&pod)["spec"]["containers"][0].take();
    case.api.delete(&pod);
    let args: Vec<_> = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    let variables =
        container["env"].as_array().unwrap().iter().map(|variable| match variable["name"].as_str().unwrap() {
            name @ "CHANNELS_CHANNELS" => (name, case.url.clone()),
            name @ "KUBECONFIG" => (name, case.kubeconfig().display().to_string()),
            name => (name, "first".into()),
        });
    case.add_node("first", serde_json::json!({}));
    case.publish_all(&[]);

    let service = Call::new(&args).envs(variables).serve();

    service.wait_ready();
    for probe in ["readinessProbe", "livenessProbe"] {
        assert_eq!(service.get(container[probe]["httpGet"]["path"].as_str().unwrap()).0, 200);
    }
}

#[test]
fn the_alerts_and_the_manual_name_real_metrics() {
    let case = Case::new();
    case.publish(broken(&case, "1"));
    let service = case.serve(&[]);
    service.wait_passes(1);
    let metrics = service.get("/metrics").1;

    let words = ALERTS.split(|c: char| !c.is_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("channels_")).collect();

    // This one is there only during a canary, whose own test reads it.
    let exists = |name: &&str| *name == "channels_addon_canary" || metrics.contains(&format!("\n{name}"));
    assert!(used.len() > 3 && used.iter().all(exists), "{used:?}\n{metrics}");
    assert!(!metrics.contains(" info\n"), "readers of the older text format stop at this type");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(include_str!("../../../docs/reference.md").contains(name), "the manual lacks {name}");
    }
}
