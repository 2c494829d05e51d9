//! What one manifest declares, and everything that is wrong with it by itself.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Problem, secrets};
use crate::identity::ObjectRef;
use crate::manifest::{
    Flaw, MAX_OBJECTS, Object, Position, YamlNode, decode, distinct, documents, objects_in, unserved,
};

/// Checking stops after this many problems. Such a file is probably not a manifest at all.
const MAX_PROBLEMS: usize = 1000;
const HOOK_HINT: &str = "kOps' own binary would run it at once: delete it, or render with `helm template --no-hooks`";

pub(super) struct DeclaredObject {
    pub id: ObjectRef,
    pub at: Position,
    /// False for a Helm hook that is never applied.
    pub is_applied: bool,
    pub labels: BTreeMap<String, String>,
    /// For the CRD of a namespaced kind: its group and kind.
    pub defines_namespaced: Option<(String, String)>,
}

/// The objects that a manifest declares, and its problems. Reading continues after a mistake, to find the others.
pub(super) fn take_inventory(file: &str, contents: &[u8]) -> (Vec<DeclaredObject>, Vec<Problem>) {
    let text = match decode(contents) {
        Ok(text) => text,
        Err(flaw) => return (Vec::new(), vec![Problem::error(file, flaw)]),
    };
    let (mut declared, mut applied) = (Vec::new(), Vec::new());
    let mut problems = Vec::new();
    let mut lines = HashMap::new();
    let mut count = 0;
    for document in documents(&text) {
        let document = match document {
            Ok(document) => document,
            Err(flaw) => {
                problems.push(Problem::error(file, flaw));
                if problems.len() < MAX_PROBLEMS { continue } else { break }
            }
        };
        if let Some(problem) = secrets::check_encryption(file, &document) {
            problems.push(problem);
            continue;
        }
        for object in objects_in(&document, &mut count) {
            let (node, object) = match object {
                Ok(found) => found,
                Err(flaw) => {
                    problems.push(Problem::error(file, flaw));
                    continue;
                }
            };
            problems.extend(secrets::check_encryption(file, node));
            let mut remarks = Vec::from_iter(secrets::check_private_key(node));
            find_repeated_keys(node, &mut remarks);
            if !object.is_left_out()
                && let Some(line) = lines.insert(object.id.key(), node.at.line)
            {
                remarks.push(Flaw::new(node.at, format!("this replaces the same object on line {line}")));
            }
            if let Some(remark) = object.hook().and_then(|hook| hook.remark()) {
                remarks.push(Flaw::new(node.at, remark).with_hint(HOOK_HINT));
            }
            problems.extend(remarks.into_iter().map(|flaw| Problem::warning(file, flaw.inside(node.subject()))));
            declared.push(describe(&object, node));
            applied.extend(Some(object).filter(|object| !object.is_left_out()));
        }
        if count > MAX_OBJECTS || problems.len() >= MAX_PROBLEMS {
            break;
        }
    }
    for (id, flaw) in unserved(distinct(applied).iter()) {
        problems.push(Problem::error(file, flaw.inside(Some(id.to_string()))));
    }
    if let Some(last) = problems.get(MAX_PROBLEMS - 1) {
        let at = Position { line: last.line.unwrap_or(1), column: last.column.unwrap_or(1) };
        problems.truncate(MAX_PROBLEMS);
        problems
            .push(Problem::error(file, Flaw::new(at, format!("stopped after {MAX_PROBLEMS} problems in this file"))));
    }
    (declared, problems)
}

fn describe(object: &Object, node: &YamlNode<'_>) -> DeclaredObject {
    let id = object.id.clone();
    let text = |path: &[&str]| Some(node.find(path)?.spelling()?.to_owned());
    let labels = node.find(&["metadata", "labels"]).and_then(YamlNode::entries).unwrap_or_default().iter();
    let labels = labels.map(|label| (label.key.to_string(), label.value.spelling().unwrap_or_default().into()));
    let is_namespaced_crd = id.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
        && text(&["spec", "scope"]).is_some_and(|scope| scope == "Namespaced");
    let defines_namespaced =
        if is_namespaced_crd { text(&["spec", "group"]).zip(text(&["spec", "names", "kind"])) } else { None };
    DeclaredObject { id, at: node.at, is_applied: !object.is_left_out(), labels: labels.collect(), defines_namespaced }
}

fn find_repeated_keys(node: &YamlNode<'_>, found: &mut Vec<Flaw>) {
    let mut seen = HashSet::new();
    // Keys written before this mapping come from a `<<` merge, and are meant to be overridden.
    for entry in node.entries().unwrap_or_default().iter().filter(|entry| entry.at >= node.at) {
        if !seen.insert(&entry.key) && found.len() < 10 {
            found.push(Flaw::new(
                entry.at,
                format!("the key {:?} is repeated, and only its last value counts", entry.key),
            ));
        }
        find_repeated_keys(&entry.value, found);
    }
    node.items().unwrap_or_default().iter().for_each(|item| find_repeated_keys(item, found));
}
