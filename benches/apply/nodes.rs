//! What each step of a DaemonSet's rollout costs in a small cluster and in a large one.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use crate::contender::{Route, time_program};
use crate::lab::Fleet;

pub fn run(binary: &Path) {
    print_row(["STEP", "NODES", "SECONDS", "REQUESTS", "KB RECEIVED", "PEAK MiB"]);
    for nodes in [30, 50, 5000] {
        let fleet = Fleet::start(nodes);
        let case = &fleet.case;
        let route = Route::to(case, Some(Duration::ZERO));
        let measure = |step: &str, args: &[&str]| {
            route.received.store(0, Ordering::Relaxed);
            let mark = case.cluster.mark();
            let (elapsed, peak_kib) = time_program(case, &route, binary, args);
            print_row([
                step,
                &nodes.to_string(),
                &format!("{:.2}", elapsed.as_secs_f64()),
                &case.cluster.requests_since(mark).len().to_string(),
                &(route.received.load(Ordering::Relaxed) / 1000).to_string(),
                &peak_kib.map_or("-".into(), |kib| format!("{:.1}", f64::from(kib) / 1024.0)),
            ]);
        };
        let pass = |step: &str| measure(step, &["apply", "channel", &case.url, "--yes"]);
        let set_policy = |field: &str, value: Value| {
            let policy = json!({"kind": "AddonPolicy", "addons": [{"name": case.name, field: value}]});
            let file = case.write("policy.yaml", policy.to_string());
            case.run(&["policy", "set", file.to_str().unwrap(), "--yes"]).succeeds();
        };

        let under_way = nodes / 2;
        pass("nothing due");
        case.publish(fleet.release(2, "renamed"));
        pass("upgrade that drops a mounted ConfigMap");
        fleet.update(under_way, 1);
        pass("look at that rollout");
        fleet.update(nodes, 0);
        pass("its end, and the prune");

        set_policy("health", json!({"timeout": "1h"}));
        case.publish(fleet.release(3, "renamed"));
        pass("upgrade under a health policy");
        fleet.update(under_way, 1);
        pass("look at that rollout");
        fleet.update(nodes, 0);
        pass("its end");

        measure("restart --node", &["restart", &case.name, "--node", &Fleet::node_name(7)]);
        set_policy("canary", json!({"soak": "1h"}));
        case.publish(fleet.release(4, "renamed"));
        pass("start of a canary");
        pass("look at that canary");
    }
}

fn print_row([step, nodes, seconds, requests, received, peak]: [&str; 6]) {
    println!("{step:40} {nodes:>6} {seconds:>8} {requests:>9} {received:>12} {peak:>9}");
}
