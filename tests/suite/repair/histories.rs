//! The promise itself, over random histories: one run leaves what a fresh install would, plus what others added, in
//! one rollout; or it changes nothing and says why.
//!
//! `HISTORIES=2000` runs more of them, and `FIRST_HISTORY=N` starts at a seed that failed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use addon_channels::{ApplyOptions, Channel, Engine, Error, Kubeconfig};
use fastrand::Rng;
use serde_json::{Value, json};

use super::pasts::{Past, annotated, in_pod, renamed};
use super::workloads::{Addition, addition, release};
use crate::lab::{Case, merged, reference};

#[test]
fn every_history_keeps_the_promise() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (number("FIRST_HISTORY", 0), number("HISTORIES", 40));
    let case = Case::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let engine = runtime.block_on(Engine::connect(&Kubeconfig::new().path(case.kubeconfig()))).unwrap();
    let apply = |object: &Value| {
        let channels = [Channel::manifest(&case.name, object.to_string())];
        runtime.block_on(engine.apply(&channels, &ApplyOptions::new().reapply(true))).into_result().map(drop)
    };
    let (mut refusals, mut broken) = (0, Vec::new());
    for seed in first..first + count {
        println!("history {seed}");
        let rng = Rng::with_seed(seed);
        let history =
            History { case: &case, rng, apply: &apply, additions: Vec::new(), has_old_defaults: false, refusals: 0 };
        match catch_unwind(AssertUnwindSafe(|| history.run(seed))) {
            Ok(refused) => refusals += refused,
            Err(_) => broken.push(seed),
        }
    }
    println!("{count} histories, in which {refusals} upgrades were refused for somebody's field");
    assert!(broken.is_empty(), "the promise is broken in the histories {broken:?}");
}

struct History<'a> {
    case: &'a Case,
    rng: Rng,
    apply: &'a dyn Fn(&Value) -> Result<(), Error>,
    additions: Vec<Addition>,
    /// Whether others changed what a default follows from. It then no longer shows as a default, and has to stay.
    has_old_defaults: bool,
    refusals: u32,
}

impl History<'_> {
    fn run(mut self, seed: u64) -> u32 {
        let (case, name) = (self.case, format!("history-{seed}"));
        let kind = ["DaemonSet", "Deployment", "StatefulSet"][self.rng.usize(..3)];
        let past = Past::ALL[self.rng.usize(..Past::ALL.len())];
        let mut old = release(&mut self.rng, case, kind, &name);
        past.create(case, &old);
        if matches!(past, Past::ClientSide | Past::OldKubectl) && self.rng.bool() {
            old = release(&mut self.rng, case, kind, &name);
            case.api.update(&annotated(&old), "kubectl-client-side-apply");
        }
        // Of an unknown creator, only what kOps has applied since can be told from an addition.
        if past == Past::Foreign || self.rng.bool() {
            case.api.apply(&old, "kops");
        }
        println!("a {kind} with the past {past:?}");

        for _ in 0..self.rng.usize(..5) {
            let next = release(&mut self.rng, case, kind, &name);
            let step = self.rng.usize(..5);
            self.has_old_defaults |= step == 2 || step == 0 && past != Past::Foreign;
            match step {
                0 if past != Past::Foreign => self.kops_upgrades(&next),
                0 | 1 => self.we_upgrade(&next),
                2 => _ = case.api.edit(&old, "kubectl-set", json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "example.org/hotfix:1"}]}}}})),
                _ => self.somebody_adds(&old),
            }
        }
        let last = release(&mut self.rng, case, kind, &name);
        self.we_upgrade(&last);
        case.api.delete(&last);
        self.refusals
    }

    /// A plain apply, which may well be refused, or leave things behind.
    fn kops_upgrades(&mut self, new: &Value) {
        // An account that kOps drops stays without an owner or a trace, which docs/repair.md lists as beyond repair.
        let account = &self.case.api.live(new)["spec"]["template"]["spec"]["serviceAccountName"];
        let new = merged(&merged(&json!({}), in_pod(json!({"serviceAccountName": account}))), new.clone());
        println!("kOps applies {new}");
        if let Ok(live) = self.case.api.try_apply(&new, "kops") {
            self.additions.retain(|addition| has_place(addition, &live));
        }
    }

    fn somebody_adds(&mut self, object: &Value) {
        let addition = addition(&mut self.rng, object["kind"].as_str().unwrap());
        if !has_place(&addition, &self.case.api.live(object)) {
            return;
        }
        let outcome = if addition.manager == "mesh" {
            let metadata = &object["metadata"];
            let name = reference(
                "apps/v1",
                object["kind"].as_str().unwrap(),
                &self.case.ns,
                metadata["name"].as_str().unwrap(),
            );
            self.case.api.try_apply(&merged(&name, addition.patch.clone()), addition.manager)
        } else {
            self.case.api.try_patch(object, "", "strategic-merge", addition.manager, &addition.patch)
        };
        if outcome.is_ok() {
            println!("{} adds {}", addition.manager, addition.patch);
            self.additions.push(addition);
        }
    }

    fn we_upgrade(&mut self, new: &Value) {
        println!("we apply {new}");
        let (before, outcome) = (self.case.api.live(new), (self.apply)(new));
        let after = self.case.api.live(new);
        let survivors: Vec<_> = self.additions.iter().filter(|addition| has_place(addition, new)).cloned().collect();
        let wanted =
            survivors.iter().fold(renamed(new, "fresh"), |object, addition| overlaid(&object, &addition.patch));
        match (outcome, self.case.api.dry_run(&wanted)) {
            (Ok(()), Ok(fresh)) => {
                let [fresh, live] = [&fresh, &after].map(|object| format!("{:#}\n", self.comparable(&object["spec"])));
                assert!(
                    live == fresh,
                    "{}",
                    similar::TextDiff::from_lines(&fresh, &live).unified_diff().header("promised", "live")
                );
                assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
                assert!(
                    after["metadata"]["generation"].as_u64().unwrap()
                        <= before["metadata"]["generation"].as_u64().unwrap() + 1
                );
                self.additions = survivors;
            }
            (Err(error), Err(_)) => {
                assert_eq!(after, before);
                assert!(
                    survivors.iter().any(|addition| error.message().contains(&format!("set by {}", addition.manager))),
                    "{error}"
                );
                self.refusals += 1;
            }
            (Ok(()), Err(conflict)) => panic!("an addition must have been taken, as it does not fit: {conflict}"),
            (Err(error), Ok(_)) => panic!("the upgrade is stuck: {error}"),
        }
    }

    fn comparable(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                let is_default =
                    |name: &str| name == "imagePullPolicy" || name == "rollingUpdate" && value["type"] == "OnDelete";
                let fields = fields.iter().filter(|(name, _)| !(self.has_old_defaults && is_default(name)));
                fields.map(|(name, value)| (name.clone(), self.comparable(value))).collect()
            }
            // Where an addition lands among named items is the server's choice.
            Value::Array(items) => {
                let mut items: Vec<_> = items.iter().map(|item| self.comparable(item)).collect();
                items.sort_by_key(|item| item["name"].as_str().map(str::to_owned));
                items.into()
            }
            other => other.clone(),
        }
    }
}

fn has_place(addition: &Addition, workload: &Value) -> bool {
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array().unwrap();
    addition.container.is_none_or(|name| containers.iter().any(|container| container["name"] == name))
}

/// `base` with `extra`, whose list items merge by name.
fn overlaid(base: &Value, extra: &Value) -> Value {
    let mut result = base.clone();
    match (&mut result, extra) {
        (Value::Object(fields), Value::Object(extra)) => {
            extra.iter().for_each(|(name, value)| _ = fields.insert(name.clone(), overlaid(&base[name], value)));
        }
        (Value::Array(items), Value::Array(extra)) => {
            for value in extra {
                match items.iter_mut().find(|item| item["name"] == value["name"]) {
                    Some(item) => *item = overlaid(item, value),
                    None => items.push(value.clone()),
                }
            }
        }
        _ => return extra.clone(),
    }
    result
}
