//! The past of one object, as data: how one is made up, and how one that fails is made smaller.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kinds::{Kind, any_addition};
use super::schemas;
use crate::repair::pasts::Past;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// The spec's schema, for a custom resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// Whether that resource's `v2` has defaults for fields which `v1` lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_defaults: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Mutates>,
    pub creator: Creator,
    pub first: Value,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Creator {
    We,
    Helm3,
    Helm4,
    #[serde(untagged)]
    Other(Past),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mutates {
    OnCreation,
    Always,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    WeApply(Value),
    WeApplyWithRecreate(Value),
    /// A plain apply, which may well be refused, or leave things behind.
    KopsApplies(Value),
    /// `an-applier` applies, and any other manager updates. What `a-hotfix` sets is declared, and so goes back.
    Sets(String, Value),
    /// Somebody edits the object into this release with kubectl, and then back.
    EditIsUndone(Value),
    WebhookIsUpgraded,
    /// All entries are lost, as in a restore from a backup.
    OwnersAreLost,
    /// The installers' entries turn out to be at this API version. The first text is the kind's folder in etcd.
    VersionDies(String, String),
}

impl History {
    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        // A CRD takes long to install, so histories share their schemas.
        let schema = (rng.u8(..4) == 0).then(|| schemas::spec(&mut Rng::with_seed(seed / 200 * 3 + rng.u64(..3))));
        let kind = Kind::pick(rng);
        let release = |rng: &mut Rng| {
            let mut object = match &schema {
                Some(schema) => {
                    let version = rng.choice(["GROUP/v1", "GROUP/v1", "GROUP/v2"]);
                    json!({"apiVersion": version, "kind": "Thing", "spec": schemas::value(rng, schema)})
                }
                None => kind.release(rng),
            };
            for map in ["labels", "annotations"] {
                if let Some(own) =
                    rng.choice([None, None, Some(json!({"a": "1"})), Some(json!({"a": "2", "b": null}))]).unwrap()
                {
                    object["metadata"][map] = own;
                }
            }
            object
        };
        let creators =
            Past::ALL.map(Creator::Other).into_iter().chain([Creator::We, Creator::We, Creator::Helm3, Creator::Helm4]);
        let creator = rng.choice(creators.collect::<Vec<_>>()).unwrap();
        let webhook = rng.choice([None, None, None, None, Some(Mutates::OnCreation), Some(Mutates::Always)]).unwrap();
        let first = release(rng);
        let mut steps = Vec::from_iter(rng.bool().then(|| Step::KopsApplies(first.clone())));
        for _ in 0..rng.usize(..5) {
            steps.push(match (rng.u8(..8), &schema, kind.dead_version()) {
                (0, ..) => Step::KopsApplies(release(rng)),
                (1, ..) => Step::WeApply(release(rng)),
                _ if matches!(steps.last(), Some(Step::WeApply(_))) && rng.u8(..4) == 0 => Step::OwnersAreLost,
                (2, ..) if webhook == Some(Mutates::Always) => Step::WebhookIsUpgraded,
                (3, None, Some((folder, version))) => Step::VersionDies(folder, version),
                (choice, schema, _) => {
                    let (manager, fields) = match schema {
                        Some(_) if choice == 3 => any_addition(rng),
                        Some(schema) => schemas::addition(rng, schema),
                        None => kind.addition(rng),
                    };
                    Step::Sets(manager, fields)
                }
            });
        }
        steps.push(if rng.u8(..4) == 0 {
            Step::WeApplyWithRecreate(release(rng))
        } else {
            Step::WeApply(release(rng))
        });
        if creator == Creator::Helm4 && rng.bool() {
            steps.insert(0, Step::WeApply(first.clone()));
        }
        if webhook.is_none() && rng.u8(..4) == 0 {
            let start = [Step::WeApply(first.clone()), Step::EditIsUndone(release(rng))];
            steps.splice(..0, start);
        }
        Self { has_new_defaults: schema.is_some() && rng.bool(), schema, webhook, creator, first, steps }
    }

    /// The smallest history that leaving out steps and fields gives, and that still `fails`.
    pub fn shrunk(self, mut fails: impl FnMut(&Self) -> bool) -> Self {
        let mut smallest = json!(self);
        let mut tries = 0;
        let mut index = 0;
        while let Some(place) = places(&smallest).get(index).filter(|_| tries < 600) {
            let mut smaller = smallest.clone();
            let (parent, last) = place.rsplit_once('/').unwrap();
            match smaller.pointer_mut(parent).unwrap() {
                Value::Array(items) => _ = items.remove(last.parse().unwrap()),
                other => _ = other.as_object_mut().unwrap().remove(&last.replace("~1", "/")),
            }
            tries += 1;
            // The next place moves up when one is left out.
            if serde_json::from_value(smaller.clone()).is_ok_and(|history| fails(&history)) {
                smallest = smaller
            } else {
                index += 1
            }
        }
        // Each schema takes a CRD, so there is only one attempt at a smaller one.
        let used = json!([smallest["first"], smallest["steps"]]).to_string();
        let smallest: Self = serde_json::from_value(smallest).unwrap();
        let smaller = Self { schema: smallest.schema.as_ref().map(|it| schemas::only(it, &used)), ..smallest.clone() };
        if smaller.schema.is_some() && fails(&smaller) { smaller } else { smallest }
    }
}

/// JSON pointers to all that could be left out, the largest parts first.
fn places(history: &Value) -> Vec<String> {
    let mut places = vec![String::new()];
    for index in 0.. {
        let Some(place) = places.get(index).cloned() else { break };
        match history.pointer(&place).filter(|_| place != "/schema") {
            Some(Value::Array(items)) => places.extend((0..items.len()).map(|index| format!("{place}/{index}"))),
            Some(Value::Object(fields)) => {
                let names = fields.keys().filter(|name| !["apiVersion", "kind", "name"].contains(&name.as_str()));
                places.extend(names.map(|name| format!("{place}/{}", name.replace('/', "~1"))));
            }
            _ => {}
        }
    }
    places.split_off(1)
}

#[test]
fn a_failing_history_shrinks_to_what_makes_it_fail() {
    let has_sidecar = |history: &History| json!(history.steps).to_string().contains("sidecar");
    let history = (0..).map(History::from_seed).find(has_sidecar).unwrap();
    let shrunk = history.shrunk(has_sidecar);
    assert!(has_sidecar(&shrunk) && shrunk.steps.len() == 1 && shrunk.first["spec"].is_null(), "{shrunk:?}");
}
