//! Strategic merge patches. Maps are merged, a null deletes a field, and the schema says how each list is merged.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::schema::{List, Schema};

const DIRECTIVE: &str = "$patch";
/// Directives that kubectl writes into generated patches. They are not supported here, nor in kustomize.
const GENERATED: [&str; 3] = ["$retainKeys", "$setElementOrder", "$deleteFromPrimitiveList"];

/// Fails for a directive that would otherwise be sent to the server as a field.
pub(super) fn check(patch: &Value) -> Result<(), String> {
    match patch {
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            if let Some(directive) = GENERATED.iter().find(|directive| name.starts_with(**directive)) {
                return Err(format!("{directive} is not supported. Use {DIRECTIVE}: replace, or a JSON patch"));
            }
            if name == DIRECTIVE && !matches!(value.as_str(), Some("delete" | "replace" | "merge")) {
                return Err(format!("{DIRECTIVE} must be delete, replace or merge"));
            }
            check(value)
        }),
        _ => Ok(()),
    }
}

pub(super) fn has_list(patch: &Value) -> bool {
    patch.is_array() || patch.as_object().is_some_and(|fields| fields.values().any(has_list))
}

/// Applies `patch` to `original`. Returns `None` if the patch deletes it.
pub(super) fn merge(original: Value, patch: &Value, schema: Schema<'_>) -> Result<Option<Value>, String> {
    Ok(match patch {
        Value::Null => None,
        Value::Object(_) if patch[DIRECTIVE] == "delete" => None,
        Value::Object(changes) => {
            let mut fields = match original {
                Value::Object(fields) if patch[DIRECTIVE] != "replace" => fields,
                _ => Map::new(),
            };
            for (name, change) in changes.iter().filter(|(name, _)| *name != DIRECTIVE) {
                let merged = merge(fields.remove(name).unwrap_or_default(), change, schema.field(name));
                if let Some(value) = merged.map_err(|why| format!("{name}: {why}"))? {
                    fields.insert(name.clone(), value);
                }
            }
            Some(fields.into())
        }
        Value::Array(changes) => Some(merge_list(original, changes, schema)?.into()),
        scalar => Some(scalar.clone()),
    })
}

/// Items keep their places, and new ones go at the end.
fn merge_list(original: Value, changes: &[Value], schema: Schema<'_>) -> Result<Vec<Value>, String> {
    let replace = json!({DIRECTIVE: "replace"});
    let items = match original {
        Value::Array(items) if !changes.contains(&replace) => items,
        _ => Vec::new(),
    };
    let changes = changes.iter().filter(|change| **change != replace);
    match schema.list() {
        List::Keyed(keys) => merge_keyed(items, changes, &keys, schema.item()),
        List::Set => {
            let mut seen = HashSet::new();
            Ok(items.into_iter().chain(changes.cloned()).filter(|item| seen.insert(item.to_string())).collect())
        }
        List::Atomic => {
            let no_keys = "its items have no keys, so it can only be replaced whole, or changed by a JSON patch";
            changes.map(|item| merge(Value::Null, item, schema.item())?.ok_or_else(|| no_keys.into())).collect()
        }
    }
}

fn merge_keyed<'v>(
    items: Vec<Value>,
    changes: impl Iterator<Item = &'v Value>,
    keys: &[&str],
    schema: Schema<'_>,
) -> Result<Vec<Value>, String> {
    // Servers before 1.27 do not publish the default of a port's protocol.
    let default =
        |name: &str| if name == "protocol" { json!("TCP") } else { schema.field(name).default_value().clone() };
    let key = |item: &Value| {
        let values = keys.iter().map(|name| item.get(name).cloned().unwrap_or_else(|| default(name)));
        values.collect::<Value>().to_string()
    };
    let mut positions: HashMap<_, _> = items.iter().enumerate().map(|(position, item)| (key(item), position)).collect();
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    for change in changes {
        if keys.iter().all(|name| change.get(name).is_none()) {
            return Err(format!("an item of the patch lacks its key, {}", keys.join(" and ")));
        }
        let position = *positions.entry(key(change)).or_insert(items.len());
        if position == items.len() {
            items.push(None);
        }
        if items[position].is_none() && change[DIRECTIVE] == "delete" {
            return Err(format!("it has no item with the {} that is to be deleted", keys.join(" and ")));
        }
        items[position] = merge(items[position].take().unwrap_or_default(), change, schema)?;
    }
    Ok(items.into_iter().flatten().collect())
}
