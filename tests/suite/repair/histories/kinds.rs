//! Random releases of each built-in kind, and what others do to one. `kinds.json` has the choices.
//!
//! In that file, `{"!": [..]}` is one of a list, `{"?": [..]}` is one or nothing, and `"$name"` is a fragment. The fields
//! of a key that starts with `+` go into the object around it. `ID` is what makes a history's names its own.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Map, Value};

static CHOICES: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("kinds.json")).unwrap());

pub struct Kind(&'static Value);

impl Kind {
    pub fn pick(rng: &mut Rng) -> Self {
        let kinds = CHOICES["kinds"].as_array().unwrap().iter();
        let weighted = kinds.flat_map(|kind| std::iter::repeat_n(kind, kind["weight"].as_u64().unwrap() as usize));
        Self(rng.choice(weighted.collect::<Vec<_>>()).unwrap())
    }

    pub fn release(&self, rng: &mut Rng) -> Value {
        expand(rng, &self.0["object"]).unwrap()
    }

    /// A manager, and what it sets.
    pub fn addition(&self, rng: &mut Rng) -> (String, Value) {
        match self.0["others"].as_str().filter(|_| rng.u8(..4) > 0) {
            Some(list) => addition_from(rng, list),
            None => any_addition(rng),
        }
    }

    /// Its folder in etcd, and an API version that it once had.
    pub fn dead_version(&self) -> Option<(String, String)> {
        serde_json::from_value(self.0["was"].clone()).ok()
    }
}

pub fn any_addition(rng: &mut Rng) -> (String, Value) {
    addition_from(rng, "any")
}

fn addition_from(rng: &mut Rng, list: &str) -> (String, Value) {
    serde_json::from_value(rng.choice(CHOICES["additions"][list].as_array().unwrap()).unwrap().clone()).unwrap()
}

fn expand(rng: &mut Rng, choices: &Value) -> Option<Value> {
    match choices {
        Value::String(text) if text.starts_with('$') => expand(rng, &CHOICES["fragments"][&text[1..]]),
        Value::Array(items) => Some(items.iter().filter_map(|item| expand(rng, item)).collect()),
        Value::Object(fields) => match (&choices["!"], &choices["?"]) {
            (Value::Array(options), _) => {
                let option = rng.choice(options)?;
                expand(rng, option)
            }
            (_, Value::Array(options)) => {
                let option = options.get(rng.usize(..=options.len()))?;
                expand(rng, option)
            }
            _ => Some(expand_fields(rng, fields).into()),
        },
        other => Some(other.clone()),
    }
}

fn expand_fields(rng: &mut Rng, fields: &Map<String, Value>) -> Map<String, Value> {
    let mut object = Map::new();
    for (name, choices) in fields {
        match expand(rng, choices) {
            Some(Value::Object(more)) if name.starts_with('+') => object.extend(more),
            // A template that has nothing to say leaves the key without a value.
            None if !name.starts_with('+') && rng.u8(..12) == 0 => _ = object.insert(name.clone(), Value::Null),
            Some(Value::Array(items)) if items.is_empty() && choices.is_array() && rng.u8(..4) > 0 => {}
            value => object.extend(value.map(|value| (name.clone(), value))),
        }
    }
    object
}
