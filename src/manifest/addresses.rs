//! A Service's cluster IPs and node ports, both called addresses here. No two Services may have the same one.

use serde_json::Value;

use crate::json::items;

/// The addresses and node ports that a Service holds or asks for.
pub(crate) fn addresses(service: &Value) -> Vec<&Value> {
    let spec = &service["spec"];
    let all = items(&spec["clusterIPs"])
        .chain(items(&spec["ports"]).map(|port| &port["nodePort"]))
        .chain([&spec["clusterIP"], &spec["healthCheckNodePort"]]);
    all.filter(|address| !address.is_null() && **address != "None" && **address != "" && **address != 0).collect()
}

pub(crate) fn share_an_address(one: &Value, other: &Value) -> bool {
    addresses(one).iter().any(|address| addresses(other).contains(address))
}

/// A copy of `object` that, if it is a Service, no longer asks for the addresses in `freed`.
///
/// Dry runs need this. The API server allocates addresses before it validates, so an "already allocated" error would
/// hide every other error.
pub(crate) fn without_addresses(object: &Value, freed: &[&Value]) -> Value {
    let mut copy = object.clone();
    let is_service = object["apiVersion"] == "v1" && object["kind"] == "Service";
    if is_service && let Some(spec) = copy.get_mut("spec").and_then(Value::as_object_mut) {
        let is_freed = |pointer: &str| object.pointer(pointer).is_some_and(|address| freed.contains(&address));
        if is_freed("/spec/clusterIP") || is_freed("/spec/clusterIPs/0") {
            spec.retain(|name, _| name != "clusterIP" && name != "clusterIPs");
        }
        spec.retain(|name, port| name != "healthCheckNodePort" || !freed.contains(&&*port));
        let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
        for port in ports.filter_map(Value::as_object_mut) {
            port.retain(|name, port| name != "nodePort" || !freed.contains(&&*port));
        }
    }
    copy
}
