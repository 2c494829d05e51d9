//! One patch of a policy: a strategic merge patch or a JSON patch, and the objects that it is for.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use json_patch::PatchOperation;
use json_patch::jsonptr::Pointer;
use serde_json::{Value, json};

use super::mapping::Mapping;
use super::object_filter::ObjectFilter;
use super::schema::Schema;
use super::strategic;
use crate::channel::sha256;
use crate::manifest::{Flaw, MAX_OBJECT_BYTES, MIB, Object, YamlNode, documents, read_json};

const MAX_DEPTH: usize = 100;
const MAX_STEPS: usize = 1000;

pub(crate) struct Patch {
    pub target: ObjectFilter,
    /// Its line in the policy.
    pub line: u32,
    body: PatchKind,
    pub(super) digest: String,
}

enum PatchKind {
    Strategic(Value),
    Json(Vec<PatchOperation>),
}

impl Patch {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "a patch", &["target", "patch"])?;
        let written = fields.required("patch", fields.get("patch")?)?;
        let mut value = match written.spelling() {
            Some(text) => only_document(text).map_err(|flaw| inside(written, flaw))?,
            None => written.to_value(),
        };
        let target = match fields.get("target")? {
            Some(target) => ObjectFilter::read(target)?,
            None => fields.required("target", ObjectFilter::named_in(&value))?,
        };
        let body = match &mut value {
            Value::Array(steps) if steps.len() > MAX_STEPS => Err(format!("it has more than {MAX_STEPS} steps")),
            Value::Array(steps) => steps.iter().zip(1..).map(parse_step).collect::<Result<_, _>>().map(PatchKind::Json),
            Value::Object(fields) => {
                // As in kustomize, the target alone selects the objects, so the patch's own kind and name are dropped.
                fields.retain(|name, _| name != "apiVersion" && name != "kind");
                if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                    metadata.retain(|name, _| name != "name" && name != "namespace");
                }
                strategic::check(&value).map(|()| PatchKind::Strategic(value.clone()))
            }
            _ => Err("it must be a mapping to merge, or a list of JSON patch steps".into()),
        };
        let body = body.map_err(|why| Flaw::new(written.at, format!("the patch is not valid: {why}")))?;
        let digest = sha256(json!([target.given, value]).to_string().as_bytes());
        Ok(Self { target, line: node.at.line, body, digest })
    }

    /// Whether [`Patch::apply`] has to know which lists have keys.
    pub fn needs_schema(&self) -> bool {
        matches!(&self.body, PatchKind::Strategic(patch) if strategic::has_list(patch))
    }

    /// The patched object, or `None` if the patch deletes it. The error quotes no value.
    pub fn apply(&self, object: &Object, schema: Schema<'_>) -> Result<Option<Object>, String> {
        let mut value = object.value();
        if object.id.group_kind() == ("", "Secret") {
            self.string_data_keys().iter().for_each(|key| unfold_string_data(&mut value, key));
        }
        match &self.body {
            PatchKind::Strategic(patch) => match strategic::merge(value, patch, schema)? {
                Some(merged) => value = merged,
                None => return Ok(None),
            },
            PatchKind::Json(steps) => {
                for (step, number) in steps.iter().zip(1..) {
                    json_patch::patch(&mut value, std::slice::from_ref(step))
                        .map_err(|error| format!("step {number} fails at {}: {}", error.path, error.kind))?;
                    // Check as we go, since each such step can double the object's size or depth.
                    if matches!(step, PatchOperation::Copy(_) | PatchOperation::Move(_)) {
                        check_size(&value)?;
                    }
                }
            }
        }
        check_size(&value)?;
        let patched = Object::from_value(value).map_err(|error| error.message().to_owned())?;
        if patched.id == object.id { Ok(Some(patched)) } else { Err("it changes the object's kind or name".into()) }
    }

    /// The keys under a Secret's `stringData` that the patch refers to.
    fn string_data_keys(&self) -> Vec<String> {
        let key = |step: &PatchOperation| {
            let (first, rest) = step.path().split_front()?;
            if first.decoded() == "stringData" { Some(rest.first()?.decoded().into_owned()) } else { None }
        };
        match &self.body {
            PatchKind::Strategic(patch) => {
                patch["stringData"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect()
            }
            PatchKind::Json(steps) => steps.iter().filter_map(key).collect(),
        }
    }

    pub(super) fn shown(&self) -> Value {
        let body = if self.target.may_match_secrets() {
            format!("*** (it may patch a Secret; {})", &self.digest[..4]).into()
        } else {
            match &self.body {
                PatchKind::Strategic(patch) => patch.clone(),
                PatchKind::Json(steps) => json!(steps),
            }
        };
        json!({"target": self.target.given, "patch": body})
    }
}

/// Moves `key` from `data` back to `stringData`, where the patch expects it. Parsing the manifest has moved all of
/// `stringData` into `data`.
fn unfold_string_data(secret: &mut Value, key: &str) {
    let bytes = secret["data"][key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(text) => json_patch::merge(secret, &json!({"data": {key: null}, "stringData": {key: text}})),
        None => json_patch::merge(secret, &json!({"stringData": {}})),
    }
}

fn only_document(text: &str) -> Result<Value, Flaw> {
    let mut documents = documents(text);
    let first = documents.next().transpose()?;
    if let Some(second) = documents.next().transpose()? {
        return Err(Flaw::new(second.at, "a patch is one document").with_hint("Give each its own item in patches"));
    }
    match first {
        Some(node) if node.size() > 16 * text.len() + 1024 => Err(Flaw::new(node.at, "its aliases make it too large")),
        node => Ok(node.map(|node| node.to_value()).unwrap_or_default()),
    }
}

/// For a patch that is written as a string: reports a flaw inside it at the string's position in the policy.
fn inside(text: &YamlNode<'_>, flaw: Flaw) -> Flaw {
    Flaw { at: text.at, message: format!("in line {} of the patch: {}", flaw.at.line, flaw.message), ..flaw }
}

/// Parses one step of a JSON patch. The messages are our own, because serde's could quote a Secret's value.
fn parse_step((written, number): (&Value, usize)) -> Result<PatchOperation, String> {
    const OPERATIONS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];
    let operation = written["op"].as_str().unwrap_or_default();
    if !OPERATIONS.contains(&operation) {
        return Err(format!("step {number} has no valid op. {}", super::mapping::suggestion(operation, &OPERATIONS)));
    }
    let is_pointer = |text: &str| Pointer::parse(text).is_ok_and(|pointer| pointer.count() <= MAX_DEPTH);
    if !written["path"].as_str().is_some_and(is_pointer) {
        return Err(format!("step {number} needs a path such as /spec/replicas"));
    }
    let lacking = if matches!(operation, "move" | "copy") { "a from such as /spec/replicas" } else { "a value" };
    serde_json::from_value(written.clone()).map_err(|_| format!("step {number} needs {lacking}"))
}

fn check_size(value: &Value) -> Result<(), String> {
    let text = value.to_string();
    if text.len() > MAX_OBJECT_BYTES {
        return Err(format!("it makes the object larger than {} MiB", MAX_OBJECT_BYTES / MIB));
    }
    read_json(text.as_bytes()).map(drop).map_err(|error| error.to_string())
}
