//! Documents to objects.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{Flaw, MAX_OBJECTS, MIB, Node, Object, decode, documents};
use crate::error::Error;

/// The API server refuses a larger request.
const MAX_OBJECT_BYTES: usize = 3 * MIB;

/// The objects of a manifest, in file order. Of two with one identity the later replaces the earlier.
pub(crate) fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Object>, Error> {
    read(bytes).map_err(|flaw| flaw.into_error(file))
}

fn read(bytes: &[u8]) -> Result<Vec<Object>, Flaw> {
    let text = decode(bytes)?;
    let (mut objects, mut places, mut count) = (Vec::new(), HashMap::new(), 0);
    for document in documents(&text) {
        for object in objects_in(&document?, &mut count) {
            let object = object?.1;
            match places.entry(object.id.key()) {
                Entry::Occupied(place) => objects[*place.get()] = object,
                Entry::Vacant(place) => {
                    place.insert(objects.len());
                    objects.push(object);
                }
            }
        }
    }
    Ok(objects)
}

/// The object that a document is, or those that it lists, each with its node. `count` runs across the file.
pub(crate) fn objects_in<'n, 'a>(
    document: &'n Node<'a>,
    count: &mut usize,
) -> impl Iterator<Item = Result<(&'n Node<'a>, Object), Flaw>> + use<'n, 'a> {
    let mut members = Vec::new();
    flatten(document, None, &mut members, MAX_OBJECTS.saturating_sub(*count));
    *count += members.len();
    let excess = members
        .last()
        .filter(|_| *count > MAX_OBJECTS)
        .map(|(node, _)| Flaw::new(node.at, format!("the file has more than the limit of {MAX_OBJECTS} objects")));
    if excess.is_some() {
        members.clear();
    }
    let objects = members.into_iter().map(|(node, list)| {
        convert(node, list).map(|object| (node, object)).map_err(|flaw| flaw.inside(node.subject()))
    });
    excess.map(Err).into_iter().chain(objects)
}

/// An object's node, and that of the list that holds it.
type Member<'n, 'a> = (&'n Node<'a>, Option<&'n Node<'a>>);

/// Stops one past `room`.
fn flatten<'n, 'a>(node: &'n Node<'a>, list: Option<&'n Node<'a>>, members: &mut Vec<Member<'n, 'a>>, room: usize) {
    match listed(node) {
        Some(items) => {
            items.iter().filter(|item| !item.is_null()).for_each(|item| flatten(item, Some(node), members, room));
        }
        None if members.len() <= room => members.push((node, list)),
        None => {}
    }
}

/// A list whose `items` are missing is not taken for an empty one: that would prune the whole addon.
fn listed<'n, 'a>(node: &'n Node<'a>) -> Option<&'n [Node<'a>]> {
    node.get("kind")?.spelling().filter(|kind| kind.ends_with("List") && second_object(node).is_none())?;
    let items = &node.entries()?.iter().rfind(|entry| entry.key == "items")?.value;
    if items.is_null() { Some(&[]) } else { items.items() }
}

/// Two objects without a separator read as one, and the first would be pruned without a word.
fn second_object(node: &Node<'_>) -> Option<Flaw> {
    let repeated = |key| node.entries()?.iter().filter(|entry| entry.key == key && entry.at >= node.at).nth(1);
    let at = repeated("kind")?.at.min(repeated("metadata")?.at);
    Some(Flaw::new(at, "a second object starts in the same document").with_hint("Put a line with --- between them"))
}

fn convert(node: &Node<'_>, list: Option<&Node<'_>>) -> Result<Object, Flaw> {
    if let Some(flaw) = not_an_object(node).or_else(|| second_object(node)) {
        return Err(flaw);
    }
    if node.size() > MAX_OBJECT_BYTES {
        let message = format!("the object is larger than the API server's limit of {} MiB", MAX_OBJECT_BYTES / MIB);
        return Err(Flaw::new(node.at, message));
    }
    let mut value = node.to_value();
    // The API server leaves kind and apiVersion off the items of, say, a ConfigMapList.
    if let Some(list) = list.filter(|_| node.get("kind").is_none() && node.get("apiVersion").is_none()) {
        value["kind"] = list.get("kind").and_then(|kind| kind.spelling()?.strip_suffix("List")).into();
        value["apiVersion"] = list.get("apiVersion").and_then(Node::spelling).into();
    }
    Object::new(value, node.at).map_err(|defect| Flaw {
        at: node.position_of(&defect.path),
        message: defect.message,
        hint: defect.hint.map(Into::into),
    })
}

fn not_an_object(node: &Node<'_>) -> Option<Flaw> {
    let flaw = |message: &str, hint: &str| Some(Flaw::new(node.at, message).with_hint(hint));
    match (node.spelling(), node.get("kind").and_then(Node::spelling)) {
        (Some(text), _) if text.starts_with('<') => {
            flaw("this is HTML or XML, not YAML", "Use the address of the raw file, not of a page that shows it")
        }
        (Some(text), _) if text.starts_with("version https://git-lfs") => {
            flaw("this is a Git LFS pointer, not the file itself", "Run `git lfs pull`")
        }
        (Some(_), _) => flaw("this is plain text, not a Kubernetes object", "Start a comment with #"),
        _ if node.items().is_some() => flaw(
            "this is a bare list, not a Kubernetes object",
            "Separate the objects with ---, or make them the items of a `kind: List`",
        ),
        (_, Some("Addons")) if node.get("apiVersion").is_none() => {
            flaw("this is a channel, where a manifest is expected", "A channel must be the first document of its file")
        }
        (_, Some("List")) => flaw("the List has no list of items", "Put its objects under `items`"),
        (_, Some("Kustomization")) if node.get("spec").is_none() => {
            flaw("this is an input of kustomize, not a manifest", "Use the output of `kubectl kustomize`")
        }
        _ => None,
    }
}
