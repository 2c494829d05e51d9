//! Random schemas of custom resources, and random values that fit them.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::lab::merged;

/// The schema of a spec. Each struct that is not atomic has a field `theirs`, which only others set.
pub fn spec(rng: &mut Rng) -> Value {
    let mut spec = structure(rng, 7, 2);
    spec["properties"]["items"] = keyed(rng, 1);
    spec
}

fn structure(rng: &mut Rng, fields: usize, depth: u32) -> Value {
    let mut properties: Map<_, _> = (0..fields).map(|index| (format!("f{index}"), field(rng, depth))).collect();
    properties.insert("theirs".into(), json!({"type": "string"}));
    json!({"type": "object", "properties": properties})
}

fn keyed(rng: &mut Rng, depth: u32) -> Value {
    let mut keys = json!({"name": {"type": "string"}});
    if rng.bool() {
        keys["protocol"] = json!({"type": "string", "default": "UDP"});
    }
    let names: Vec<_> = keys.as_object().unwrap().keys().cloned().collect();
    let item = merged(&structure(rng, 2, depth), json!({"required": ["name"], "properties": keys}));
    json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": names})
}

fn field(rng: &mut Rng, depth: u32) -> Value {
    let text = json!({"type": "string"});
    let mut schema = match rng.usize(..if depth == 0 { 7 } else { 12 }) {
        0 => text,
        1 => json!({"type": "integer", "default": 1}),
        2 => json!({"type": "object", "additionalProperties": text}),
        3 => json!({"type": "array", "items": text}),
        4 => json!({"type": "array", "items": text, "x-kubernetes-list-type": "set"}),
        5 => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        6 => json!({"type": "boolean"}),
        7 => keyed(rng, depth - 1),
        8 => merged(&structure(rng, 2, 0), json!({"x-kubernetes-map-type": "atomic"})),
        9 => merged(&structure(rng, 2, depth - 1), json!({"default": {"theirs": null}})),
        _ => structure(rng, 2, depth - 1),
    };
    if rng.u8(..3) == 0 {
        schema["nullable"] = true.into();
    }
    schema
}

pub fn value(rng: &mut Rng, schema: &Value) -> Value {
    let some = |rng: &mut Rng, options: Value| -> Vec<Value> {
        options.as_array().unwrap().iter().filter(|_| rng.bool()).cloned().collect()
    };
    let one = |rng: &mut Rng, options: Value| rng.choice(options.as_array().unwrap()).unwrap().clone();
    match schema["type"].as_str().unwrap() {
        "string" => one(rng, json!(["a", "b", ""])),
        "integer" => rng.u8(..3).into(),
        "boolean" => rng.bool().into(),
        "array" if schema["items"]["type"] == "string" => some(rng, json!(["a", "b"])).into(),
        "array" => {
            let has_protocol = schema["items"]["properties"]["protocol"].is_object();
            let tcp = if has_protocol { json!({"name": "a", "protocol": "TCP"}) } else { json!({"name": "c"}) };
            let keys = some(rng, json!([{"name": "a"}, {"name": "b"}, tcp]));
            keys.into_iter().map(|key| merged(&value(rng, &schema["items"]), key)).collect()
        }
        _ if schema["additionalProperties"].is_object() => {
            one(rng, json!([{}, {"a": "1"}, {"a": "2", "b": ""}, {"b": null}]))
        }
        _ if schema["properties"].is_null() => {
            one(rng, json!([{}, {"a": 1}, {"a": {"b": 1}}, {"a": {}, "c": [1]}, {"a": null}, {"a": [{"b": null}]}]))
        }
        _ => {
            let own = schema["properties"]
                .as_object()
                .unwrap()
                .iter()
                .filter(|(name, _)| name.starts_with('f') || *name == "items");
            let field = |(name, schema): (&String, &Value)| match rng.u8(..10) {
                0..3 => None,
                3 => Some((name.clone(), Value::Null)),
                _ => Some((name.clone(), value(rng, schema))),
            };
            own.filter_map(field).collect()
        }
    }
}

/// A manager, and what it sets: a field of the spec or of a struct in it, or an item of a keyed list.
pub fn addition(rng: &mut Rng, spec: &Value) -> (String, Value) {
    let is_open = |schema: &Value| schema["properties"].is_object() && schema["x-kubernetes-map-type"].is_null();
    let structs = spec["properties"].as_object().unwrap().iter().filter(|(_, schema)| is_open(schema));
    let mut places: Vec<_> = structs.map(|(name, _)| json!({name: {"theirs": "x"}})).collect();
    places.extend([json!({"theirs": "x"}), json!({"items": [{"name": "theirs"}]})]);
    (rng.choice(["an-operator", "an-applier", "kubectl-edit"]).unwrap().into(), json!({"spec": rng.choice(places)}))
}

/// `schema` without the generated fields whose names are not in `text`.
pub fn only(schema: &Value, text: &str) -> Value {
    let Value::Object(fields) = schema else { return schema.clone() };
    let is_used = |name: &str| !matches!(name.as_bytes(), [b'f', _]) || text.contains(&format!("\"{name}\""));
    fields.iter().filter(|(name, _)| is_used(name)).map(|(name, value)| (name.clone(), only(value, text))).collect()
}
