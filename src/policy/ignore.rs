//! Fields that a release sets only when it creates their object.

use json_patch::jsonptr::Pointer;

use super::mapping::{Mapping, parsed};
use super::target::ObjectFilter;
use crate::manifest::{Flaw, Object, YamlNode};

pub(crate) struct Ignore {
    pub target: ObjectFilter,
    /// JSON pointers.
    pub(super) paths: Vec<String>,
}

impl Ignore {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "an ignore rule", &["target", "paths"])?;
        let target = ObjectFilter::read(fields.required("target", fields.get("target")?)?)?;
        let paths = fields.list("paths", |node| parsed(node, "a path", path))?;
        Ok(Self { target, paths: fields.required("paths", Some(paths).filter(|paths| !paths.is_empty()))? })
    }

    /// The paths that none of the targeted `objects` has. Each is most likely a mistake.
    pub fn unset_in(&self, objects: &[Object]) -> Vec<&str> {
        let targets: Vec<_> = objects.iter().filter(|object| self.target.matches(object)).map(Object::value).collect();
        self.paths
            .iter()
            .map(String::as_str)
            .filter(|path| targets.iter().all(|it| it.pointer(path).is_none()))
            .collect()
    }
}

fn path(text: &str) -> Result<String, String> {
    let pointer = Pointer::parse(text).ok().filter(|_| !text.ends_with('/'));
    let pointer = pointer.ok_or("give a JSON pointer, such as /data/Corefile, with ~1 for a / in a key")?;
    let steps: Vec<_> = pointer.tokens().map(|token| token.decoded().into_owned()).collect();
    match steps.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["apiVersion" | "kind" | "status", ..] | ["metadata"] | ["metadata", "name" | "namespace", ..] => {
            Err("only an object's content, labels and annotations can be ignored".into())
        }
        ["metadata", "labels" | "annotations", _, _, ..] => Err("write ~1 for the / in the key".into()),
        ref steps if steps.contains(&"*") => Err("a path has no wildcards, so name each item by its number".into()),
        // The server stores a Secret's `stringData` under `data`.
        ["stringData", ..] => Ok(text.replacen("stringData", "data", 1)),
        _ => Ok(text.into()),
    }
}
