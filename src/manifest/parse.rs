//! Turns YAML documents into checked objects, and flattens Lists.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::hooks::name_if_left_out;
use super::{Flaw, MAX_OBJECT_BYTES, MAX_OBJECTS, MIB, Object, YamlNode, decode, documents};
use crate::error::Error;

/// The objects of a manifest, in file order, and each only once.
pub(crate) fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Object>, Error> {
    read(bytes).map_err(|flaw| flaw.into_error(file))
}

fn read(bytes: &[u8]) -> Result<Vec<Object>, Flaw> {
    let text = decode(bytes)?;
    let mut objects = Vec::new();
    let mut count = 0;
    for document in documents(&text) {
        for object in objects_in(&document?, &mut count) {
            objects.push(object?.1);
        }
    }
    Ok(distinct(objects))
}

/// Removes duplicates: a later object replaces an earlier one with the same group, kind, namespace and name.
///
/// A Helm hook that is never applied does not replace an ordinary object. A chart may declare its ServiceAccount a
/// second time, as a hook for the Job that runs when the chart is deleted.
pub(crate) fn distinct(all: Vec<Object>) -> Vec<Object> {
    let mut objects = Vec::<Object>::new();
    let mut places = HashMap::<_, usize>::new();
    for object in all {
        match places.entry(object.id.key()) {
            Entry::Occupied(place) if object.is_left_out() && !objects[*place.get()].is_left_out() => {}
            Entry::Occupied(place) => objects[*place.get()] = object,
            Entry::Vacant(place) => {
                place.insert(objects.len());
                objects.push(object);
            }
        }
    }
    objects
}

/// The objects in `document`, each with its YAML node: the document itself, or its items if it is a List. `count` is
/// the running total of objects in the file, which is checked against the limit.
pub(crate) fn objects_in<'n, 'a>(
    document: &'n YamlNode<'a>,
    count: &mut usize,
) -> impl Iterator<Item = Result<(&'n YamlNode<'a>, Object), Flaw>> + use<'n, 'a> {
    let mut members = Vec::new();
    flatten(document, None, &mut members, MAX_OBJECTS.saturating_sub(*count));
    *count += members.len();
    let mut excess = None;
    if *count > MAX_OBJECTS {
        excess = members.last().map(|(node, _)| Flaw::too_many_objects(node.at));
        members.clear();
    }
    let objects = members.into_iter().map(|(node, list)| {
        convert(node, list).map(|object| (node, object)).map_err(|flaw| flaw.inside(node.subject()))
    });
    excess.map(Err).into_iter().chain(objects)
}

/// An object's node, and that of the list that holds it.
type Member<'n, 'a> = (&'n YamlNode<'a>, Option<&'n YamlNode<'a>>);

/// Collects the objects in `node`, going into nested Lists. It keeps at most `room + 1`, which is enough to show that
/// the limit is exceeded.
fn flatten<'n, 'a>(
    node: &'n YamlNode<'a>,
    list: Option<&'n YamlNode<'a>>,
    members: &mut Vec<Member<'n, 'a>>,
    room: usize,
) {
    match list_items(node) {
        Some(items) => {
            items.iter().filter(|item| !item.is_null()).for_each(|item| flatten(item, Some(node), members, room));
        }
        None if members.len() <= room => members.push((node, list)),
        None => {}
    }
}

/// The items of `node`, if it is a List. A List without an `items` key does not count as empty, because an empty
/// manifest would prune the whole addon.
fn list_items<'n, 'a>(node: &'n YamlNode<'a>) -> Option<&'n [YamlNode<'a>]> {
    if !node.get("kind")?.spelling()?.ends_with("List") || second_object(node).is_some() {
        return None;
    }
    let items = &node.entries()?.iter().rfind(|entry| entry.key == "items")?.value;
    if items.is_null() { Some(&[]) } else { items.items() }
}

/// Detects a missing `---` between two objects. They would parse as one mapping in which the second overrides the
/// first, and the first would then be pruned silently.
fn second_object(node: &YamlNode<'_>) -> Option<Flaw> {
    let repeated = |key| node.entries()?.iter().filter(|entry| entry.key == key && entry.at >= node.at).nth(1);
    let at = repeated("kind")?.at.min(repeated("metadata")?.at);
    Some(Flaw::new(at, "a second object starts in the same document").with_hint("Put a line with --- between them"))
}

fn convert(node: &YamlNode<'_>, list: Option<&YamlNode<'_>>) -> Result<Object, Flaw> {
    if let Some(flaw) = not_an_object(node).or_else(|| second_object(node)) {
        return Err(flaw);
    }
    if node.size() > MAX_OBJECT_BYTES {
        let message = format!("the object is larger than the API server's limit of {} MiB", MAX_OBJECT_BYTES / MIB);
        return Err(Flaw::new(node.at, message));
    }
    let mut value = node.to_value();
    // The API server leaves kind and apiVersion off the items of, say, a ConfigMapList.
    if let Some(list) = list
        && node.get("kind").is_none()
        && node.get("apiVersion").is_none()
    {
        value["kind"] = list.get("kind").and_then(|kind| kind.spelling()?.strip_suffix("List")).into();
        value["apiVersion"] = list.get("apiVersion").and_then(YamlNode::spelling).into();
    }
    name_if_left_out(&mut value);
    Object::new(value, node.at).map_err(|defect| Flaw {
        at: node.position_of(&defect.path),
        message: defect.message,
        hint: defect.hint.map(Into::into),
    })
}

fn not_an_object(node: &YamlNode<'_>) -> Option<Flaw> {
    let flaw = |message: &str, hint: &str| Some(Flaw::new(node.at, message).with_hint(hint));
    match (node.spelling(), node.get("kind").and_then(YamlNode::spelling)) {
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
        (_, Some(kind)) if kind != "List" && kind.eq_ignore_ascii_case("List") => {
            flaw("the kind is misspelt", "Write `kind: List`")
        }
        (_, Some("List")) => flaw("the List has no list of items", "Put its objects under `items`"),
        (_, Some("Kustomization")) if node.get("spec").is_none() => {
            flaw("this is an input of kustomize, not a manifest", "Use the output of `kubectl kustomize`")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn namespace(name: &str) -> String {
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}")
    }

    fn names(text: &str) -> Vec<String> {
        parse("m.yaml", text.as_bytes()).unwrap().iter().map(|object| object.id.to_string()).collect()
    }

    #[test]
    fn lists_are_flattened() {
        let (a, b) = (namespace("a"), namespace("b"));
        for text in [
            format!("items:\n- {a}\n-\n- {{kind: List, items: [{b}]}}\nkind: List\n---\n{{kind: List, items: null}}"),
            "{apiVersion: v1, kind: NamespaceList, items: [metadata: {name: a}, metadata: {name: b}]}".into(),
        ] {
            assert_eq!(names(&text), ["Namespace a", "Namespace b"]);
        }
        assert_eq!(names("{apiVersion: a.org/v1, kind: AllowList, metadata: {name: a}}"), ["AllowList a"]);
    }

    #[test]
    fn the_last_of_two_wins_even_at_another_version() {
        let text = "{apiVersion: a.org/v1, kind: A, metadata: {name: a}}\n---\n{apiVersion: a.org/v2, kind: A, metadata: {name: a}}";
        let objects = parse("m.yaml", text.as_bytes()).unwrap();
        assert!(matches!(&objects[..], [only] if only.id.api_version == "a.org/v2" && only.line() == 3));
    }

    #[test]
    fn what_is_no_object_is_named_for_what_it_is() {
        let pod = "apiVersion: v1\nkind: Pod\nmetadata:\n";
        for (text, expected) in [
            (format!("{pod}  labels: {{}}"), "m.yaml, line 4, column 3: Pod: metadata.name is missing"),
            (format!("{pod}  generateName: a-"), "only generateName"),
            (format!("{pod}  name: 123"), "line 4, column 9: Pod 123: metadata.name must be text"),
            (format!("{pod}  name: a-{{{{ .Release.Name }}}}"), "metadata.name holds an unrendered template"),
            (
                format!("{pod}  name: a\n  namespace: ${{NS}}"),
                "line 5, column 14: Pod a: metadata.namespace holds an unrendered",
            ),
            (format!("{pod}  name: ../b"), "does not allow"),
            (
                format!("{pod}  name: a\n  labels:\n    tls: on"),
                "line 6, column 10: Pod a: metadata.labels.tls must be text",
            ),
            (format!("{pod}  name: a\n{pod}  name: b"), "line 6, column 1: Pod b: a second object starts"),
            ("kind: Pod\nmetadata: {name: a}".into(), "apiVersion is missing"),
            ("apiVersion: v1/../x\nkind: Pod".into(), "apiVersion has characters"),
            ("kind: List\nitem: []".into(), "no list of items"),
            ("kind: list\nitems: []".into(), "Write `kind: List`"),
            (format!("{pod}  name: \"a\\n\""), "does not allow"),
            ("kind: Addons".into(), "this is a channel"),
            (format!("- {}", namespace("a")), "a bare list"),
            ("<html>Sign in</html>".into(), "HTML"),
            ("version https://git-lfs.github.com/spec/v1\nsize 1".into(), "Git LFS"),
            (format!("{pod}  name: a\nspec: {}", "x".repeat(MAX_OBJECT_BYTES)), "limit of 3 MiB"),
        ] {
            let error = parse("m.yaml", text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }

    #[test]
    fn objects_are_counted_across_documents_and_lists() {
        let (one, two) = (namespace("a"), format!("{{kind: List, items: [{0}, {0}]}}", namespace("b")));
        let fits = |text: &str, mut count| {
            let document = documents(text).next().unwrap().unwrap();
            objects_in(&document, &mut count).all(|object| object.is_ok())
        };
        assert!(fits(&one, MAX_OBJECTS - 1) && !fits(&one, MAX_OBJECTS));
        assert!(fits(&two, MAX_OBJECTS - 2) && !fits(&two, MAX_OBJECTS - 1));
    }

    #[test]
    fn a_secret_shows_no_value_when_debugged() {
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: b}, data: {key: aHVudGVy}}";
        let object = parse("m.yaml", secret.as_bytes()).unwrap().remove(0);
        assert!(!format!("{object:?}").contains("aHVudGVy"));
        assert_eq!(object.without_namespace().value()["metadata"], serde_json::json!({"name": "a"}));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_slip_around_a_secret_value_puts_it_in_an_error(
            before in "[ \n\t:#'\"\\\\&*!|>%@\\[{?-]{0,3}",
            after in "[ \n\t#'\"\\\\&*!|>%@\\]},-]{0,3}",
            field in "data|stringData",
        ) {
            let text = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{field}:\n  key: {before}hunter2{after}\n");
            if let Err(error) = parse("m.yaml", text.as_bytes()) {
                prop_assert!(!error.to_string().contains("hunter2"), "{}", error);
            }
        }
    }
}
