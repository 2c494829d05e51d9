//! Rules 5 and 6 of docs/repair.md, as tables. A function stands in for the server.

use futures::FutureExt;
use serde_json::{Value, json};

use super::blocking_fields::{self, Blockage};
use super::stale_defaults::take_stale;
use crate::cluster::{Class, Failure};
use crate::engine::object::dry_run::{DryRunResult, Validator};
use crate::ownership::{Ownership, Shape, Takeover, entries_of, spelt};

/// Fills in defaults and validates as a server would for a kind with a `type` and some options.
struct Server;

impl Validator for Server {
    async fn validate(&self, live: &Value, wanted: &Value) -> Result<DryRunResult, Failure> {
        let mut result = wanted.clone();
        let spec = &mut result["spec"];
        if spec["type"] == "Rolling" && spec["surge"].is_null() {
            spec["surge"] = 1.into();
        }
        let objections = [
            spec["type"] == "Recreate" && !spec["surge"].is_null(),
            !spec["left"].is_null() && !spec["right"].is_null() && spec["type"] == "Either",
            spec["selector"] != live["spec"]["selector"],
        ];
        Ok(if objections.contains(&true) {
            Err(Failure::new(Class::Invalid, format!("{objections:?}")))
        } else {
            Ok(result)
        })
    }
}

/// `kops` applied the `type`, and each of `owners` holds one more field of the spec.
fn object(spec: &Value, owners: &[(&str, &str)]) -> Value {
    let entry = |&(manager, field): &(&str, &str)| {
        let operation = if manager == "kops" { "Apply" } else { "Update" };
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": {"f:spec": {format!("f:{field}"): {}}}})
    };
    let entries: Vec<_> = [("kops", "type")].iter().chain(owners).map(entry).collect();
    json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a", "managedFields": entries}, "spec": spec})
}

/// The live object, the manifest, and what a plain apply would make of the two.
fn upgrade(live: &Value, owners: &[(&str, &str)], declared: &Value) -> (Value, Value, Value, Ownership) {
    let live = object(live, owners);
    let manifest = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": declared});
    let mut applied = live.clone();
    applied["spec"].as_object_mut().unwrap().extend(declared.as_object().unwrap().clone());
    let ownership = Ownership { entries: entries_of(&live).unwrap(), ..Ownership::default() };
    (live, manifest, applied, ownership)
}

#[test]
fn rule_5_removes_what_makes_the_object_invalid_unless_somebody_added_it() {
    let rolling = json!({"type": "Rolling", "surge": 1, "harmless": 1});
    let both = json!({"type": "Both", "left": 1, "right": 1});
    for (live, owners, declared, expected) in [
        (&rolling, &[][..], json!({"type": "Recreate"}), "remove spec.surge"),
        (&rolling, &[("before-first-apply", "surge")], json!({"type": "Recreate"}), "remove spec.surge"),
        (&rolling, &[("kubectl-edit", "harmless")], json!({"type": "Recreate"}), "remove spec.surge"),
        (&rolling, &[("kubectl-edit", "surge")], json!({"type": "Recreate"}), "in the way: spec.surge"),
        (&both, &[("kubectl-edit", "left")], json!({"type": "Either"}), "remove spec.right"),
        (&both, &[("kubectl-edit", "right")], json!({"type": "Either"}), "remove spec.left"),
        (&rolling, &[], json!({"type": "Rolling", "selector": "new"}), "immutable"),
    ] {
        let (live, manifest, applied, ownership) = upgrade(live, owners, &declared);
        let takeover = Takeover::plan(&live, &manifest, &ownership);
        let shape = Shape::of(&ownership.entries);
        let names = |parts: Vec<Vec<_>>| parts.iter().map(|part| spelt(part)).collect::<Vec<_>>().join(" ");
        let found =
            match blocking_fields::find(&Server, &live, &applied, &takeover, &shape).now_or_never().unwrap().unwrap() {
                Blockage::Removable(parts, _) => format!("remove {}", names(parts)),
                Blockage::InTheWay(parts) => format!("in the way: {}", names(parts)),
                Blockage::ChangeRefused(_) => "immutable".into(),
                Blockage::GaveUp => "gave up".into(),
            };
        assert_eq!(found, expected, "{owners:?} {declared}");
    }
}

#[test]
fn rule_6_renews_only_what_the_server_itself_filled_in() {
    for (surge, owners, new_type, is_stale) in [
        (1, &[][..], "OnDelete", true),
        (1, &[("before-first-apply", "surge")], "OnDelete", true),
        (1, &[("kubectl-edit", "surge")], "OnDelete", false),
        (5, &[], "OnDelete", false),
        (1, &[], "Rolling", false),
    ] {
        let (live, manifest, applied, ownership) =
            upgrade(&json!({"type": "Rolling", "surge": surge}), owners, &json!({"type": new_type}));
        let mut takeover = Takeover::plan(&live, &manifest, &ownership);
        let shape = Shape::of(&ownership.entries);
        let result = take_stale(&Server, &live, applied, &mut takeover, &shape).now_or_never().unwrap().unwrap();
        let repaired: Vec<_> = takeover.repairs().into_iter().map(|repair| repair.path).collect();
        assert_eq!(
            (result["spec"]["surge"].is_null(), repaired == ["spec.surge"]),
            (is_stale, is_stale),
            "{surge} {owners:?}"
        );
    }
}
