//! Laying additions over a manifest, and finding where two objects differ. None of this uses the engine's own code.

use serde_json::{Value, json};

/// `base` with `extra`, whose list items merge by name.
pub fn overlaid(base: &Value, extra: &Value) -> Value {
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

/// The object without what the server or an installer keeps for itself.
pub fn comparable(object: &Value) -> Value {
    let mut object = object.clone();
    let uid = object["metadata"]["uid"].as_str().unwrap().to_owned();
    let mut metadata = json!({"labels": {}, "annotations": {}});
    for map in ["labels", "annotations"] {
        let own = object["metadata"][map].as_object().into_iter().flatten();
        let endings = ["last-applied-configuration", "template.generation", "controller-uid", "job-name"];
        let is_kept = |key: &str| endings.iter().any(|ending| key.ends_with(ending));
        own.filter(|(key, _)| !is_kept(key)).for_each(|(key, value)| metadata[map][key] = value.clone());
    }
    (object["metadata"], object["status"]) = (metadata, Value::Null);
    if object["kind"] == "Service" {
        let spec = &mut object["spec"];
        let hide = |value: Option<&mut Value>| value.filter(|it| **it != "None").map(|it| *it = "allocated".into());
        for pointer in ["/clusterIP", "/clusterIPs/0", "/healthCheckNodePort"] {
            hide(spec.pointer_mut(pointer));
        }
        spec["ports"].as_array_mut().into_iter().flatten().for_each(|port| _ = hide(port.get_mut("nodePort")));
    }
    // A placeholder for a certificate is never sent.
    serde_json::from_str(&object.to_string().replace(&uid, "UID").replace(r#""caBundle":"Cg==","#, "")).unwrap()
}

pub struct Difference {
    /// The names of the fields that lead to it, each after a dot.
    pub path: String,
    pub live: Option<Value>,
    pub wanted: Option<Value>,
}

pub fn differences(path: &str, live: Option<&Value>, wanted: Option<&Value>) -> Vec<Difference> {
    let key = |item: &Value| ["name", "port", "containerPort", "mountPath", "protocol"].map(|name| item[name].clone());
    let is_named = |items: &[Value]| items.iter().all(|item| key(item).iter().any(|part| !part.is_null()));
    match (live, wanted) {
        _ if live == wanted => Vec::new(),
        (Some(Value::Object(live)), Some(Value::Object(wanted))) => {
            let names = live.keys().chain(wanted.keys().filter(|name| !live.contains_key(*name)));
            names.flat_map(|name| differences(&format!("{path}.{name}"), live.get(name), wanted.get(name))).collect()
        }
        // Where an addition lands among named items is the server's choice.
        (Some(Value::Array(live)), Some(Value::Array(wanted))) if is_named(live) && is_named(wanted) => {
            let mut keys: Vec<_> = live.iter().map(key).collect();
            keys.extend(wanted.iter().map(key).filter(|it| !keys.contains(it)).collect::<Vec<_>>());
            let find = |items: &[Value], it| items.iter().find(|item| key(item) == it).cloned();
            let compare =
                |it: &[Value; 5]| differences(path, find(live, it.clone()).as_ref(), find(wanted, it.clone()).as_ref());
            keys.iter().flat_map(compare).collect()
        }
        _ => vec![Difference { path: path.into(), live: live.cloned(), wanted: wanted.cloned() }],
    }
}

impl Difference {
    /// Whether a path as the engine spells it, such as `spec.containers[name=a].env`, is of this part.
    pub fn is_at(&self, told: &str) -> bool {
        let names = names_in(told);
        self.path.starts_with(&names) || names.starts_with(&self.path)
    }

    /// Whether this part is a default that follows from the told one, as `OnDelete` takes the place of `rollingUpdate`.
    pub fn follows_from(&self, told: &str) -> bool {
        let parent = |path: &str| path.rsplit_once('.').map(|(parent, _)| parent.to_owned());
        // At its first version, an autoscaler has its other metrics in an annotation.
        let is_metric = self.path.ends_with(".targetCPUUtilizationPercentage") && told.contains("/metrics");
        // Servers before 1.28 give a host port to each port on the host's network.
        let is_host_port = self.path.ends_with(".hostPort") && told.ends_with(".hostNetwork");
        is_host_port || self.live.is_none() && (is_metric || parent(&self.path) == parent(&names_in(told)))
    }
}

fn names_in(told: &str) -> String {
    let mut names = String::from(".");
    for (index, part) in told.split(['[', ']']).enumerate() {
        match part.strip_prefix('"') {
            _ if index % 2 == 0 => names += part,
            Some(key) => names += &format!(".{}", key.trim_end_matches('"')),
            None => {}
        }
    }
    names
}
