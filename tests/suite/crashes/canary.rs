//! A canary is killed at one of its writes, under the real DaemonSet controller. Whatever follows, the DaemonSet gets
//! its own strategy back, and all its pods run the recorded release.

use serde_json::json;

use super::{Command, apply_and_wait, run_and_kill, sample};
use crate::kubelet::Kubelets;
use crate::policy::canary::{reach, release, start, strategy, until_pods_run};
use crate::policy::{clear, set};

/// Its name, what is done before the next pass, and the releases that may be recorded after that pass.
type Sequel = (&'static str, fn(&Kubelets), &'static [&'static str]);

const AGAIN: fn(&Kubelets) = |_| ();
const HOLD: fn(&Kubelets) = |case| _ = case.run(&["hold", &case.name]).succeeds();
const NEWER: fn(&Kubelets) = |case| {
    set(case, json!({"canary": {"soak": "0"}}));
    case.publish(release(case, "3"));
};
/// There may be nothing to go back from yet, and then the pass upgrades.
const ROLLBACK: fn(&Kubelets) = |case| _ = case.run(&["rollback", &case.name, "--yes"]);

fn explore(prepare: fn() -> Kubelets, sequels: &[Sequel]) {
    let victim: Command = apply_and_wait;
    let writes = run_and_kill(&prepare(), victim, usize::MAX, true);
    let trials = sample(writes, sequels);
    for ((write, lands), (name, sequel, allowed)) in &trials {
        let case = prepare();
        run_and_kill(&case, victim, *write, *lands);
        sequel(&case);
        let output = case.try_apply(&["--wait", "--settle=0"]);
        let trial =
            format!("{} write {write} of {writes}, then {name}: {output}", if *lands { "after" } else { "before" });
        assert_eq!(strategy(&case), "RollingUpdate", "{trial}");
        let recorded = allowed.iter().find(|image| case.is_recorded(&release(&case, image)));
        let recorded = recorded.unwrap_or_else(|| panic!("the record is wrong {trial}"));
        // A hold pauses a release that has passed its canary, as it does any other.
        let is_paused = *name == "hold" && crate::journal::head(&case)["open"].is_object();
        assert!(!output.text().contains("another process"), "{trial}");
        until_pods_run(&case, [if is_paused { "2" } else { recorded }; 3]);
    }
    println!("{} trials, of {writes} writes", trials.len());
}

fn offering(image: &str) -> Kubelets {
    let case = start(json!({"soak": "0", "timeout": if image == "bad" { "3s" } else { "5m" }}));
    case.publish(release(&case, image));
    case
}

#[test]
fn a_killed_canary_of_a_good_release() {
    explore(
        || offering("2"),
        &[
            ("again", AGAIN, &["2"]),
            ("no policy", |case| clear(case), &["2"]),
            ("hold", HOLD, &["1", "2"]),
            ("rollback", ROLLBACK, &["1", "2"]),
            ("another release", NEWER, &["3"]),
        ],
    );
}

#[test]
fn a_killed_canary_of_a_bad_release() {
    explore(|| offering("bad"), &[("again", AGAIN, &["1"]), ("another release", NEWER, &["3"])]);
}

#[test]
fn a_killed_canary_that_is_being_taken_back() {
    let held = || {
        let case = start(json!({"soak": "1h"}));
        reach(&case, "soaking");
        HOLD(&case);
        case
    };
    let resume = |case: &Kubelets| {
        set(case, json!({"canary": {"soak": "0"}}));
        case.run(&["unhold", &case.name]).succeeds();
    };
    explore(held, &[("again", AGAIN, &["1"]), ("unhold", resume, &["2"])]);
}
