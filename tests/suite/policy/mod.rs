//! The policy, and the commands that steer addons.

pub mod canary;
mod delays;
mod health;
mod ignore;
mod interruptions;
mod library;
mod orphans;
mod patches;
mod promotion;
mod recipes;
mod settings;
mod shared;
mod storing;

use serde_json::{Value, json};

use crate::lab::{Case, merged, render};

/// Writes a policy with one entry, for the case's addon, and gives its path.
pub fn draft(case: &Case, fields: Value) -> String {
    let policy = json!({"kind": "AddonPolicy", "addons": [merged(&json!({"name": case.name}), fields)]});
    case.write("policy.yaml", render(&[&policy])).display().to_string()
}

#[track_caller]
pub fn set(case: &Case, fields: Value) {
    case.run(&["policy", "set", &draft(case, fields), "--yes"]).succeeds();
}

#[track_caller]
pub fn clear(case: &Case) {
    let file = case.write("empty.yaml", "{kind: AddonPolicy, addons: []}");
    case.run(&["policy", "set", file.to_str().unwrap(), "--yes"]).succeeds();
}

/// The case's addon in the JSON of one pass, which may fail.
#[track_caller]
pub fn pass(case: &Case) -> Value {
    case.try_apply(&["-ojson"]).json()["addons"][0].take()
}

#[track_caller]
fn status(case: &Case) -> Value {
    let addons = case.run(&["status", &case.url, "-ojson"]).json()["addons"].take();
    addons.as_array().unwrap().iter().find(|addon| addon["name"] == *case.name).unwrap().clone()
}

fn value_of(case: &Case, config_map: &str) -> Value {
    case.api.live(&case.config_map(config_map, ""))["data"]["key"].take()
}

/// A merge patch of every object of this kind.
pub fn patching(kind: &str, patch: Value) -> Value {
    json!({"patches": [{"target": {"kind": kind}, "patch": patch.to_string()}]})
}
