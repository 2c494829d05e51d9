//! One object of a manifest.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::hooks::{self, Hook};
use super::normalise::{Defect, normalise};
use super::{Position, read_json};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;

/// A checked and normalised object. The body is kept as compact JSON, a fraction of the size of a tree.
#[derive(Clone)]
pub(crate) struct Object {
    pub id: ObjectRef,
    json: Bytes,
    at: Position,
    is_left_out: bool,
}

impl Object {
    pub(super) fn new(mut value: Value, at: Position) -> Result<Self, Defect> {
        let id = normalise(&mut value)?;
        let is_left_out = Hook::in_value(&value).is_some_and(|hook| hook.is_left_out());
        Ok(Self { id, json: compact(&value), at, is_left_out })
    }

    /// Checks and normalises a value that comes from no file.
    pub fn from_value(value: Value) -> Result<Self, Error> {
        Self::new(value, Position::START).map_err(|Defect { message, hint, .. }| {
            let error = Error::new(ErrorKind::InvalidFile, message);
            match hint {
                Some(hint) => error.with_hint(hint),
                None => error,
            }
        })
    }

    pub fn json(&self) -> Bytes {
        self.json.clone()
    }

    pub fn value(&self) -> Value {
        read_json(&self.json).expect("we wrote this JSON, from a value within the limit on nesting")
    }

    /// Whether `text` is anywhere in its JSON. That is a cheap way to rule most objects out before parsing them.
    pub fn mentions(&self, text: &str) -> bool {
        str::from_utf8(&self.json).is_ok_and(|json| json.contains(text))
    }

    pub fn hook(&self) -> Option<Hook> {
        if self.mentions(hooks::ANNOTATION) { Hook::in_value(&self.value()) } else { None }
    }

    /// Whether this is a Helm hook that is never applied: one that is only for a test, a deletion or a rollback.
    pub fn is_left_out(&self) -> bool {
        self.is_left_out
    }

    /// The line of its file on which it starts.
    pub fn line(&self) -> u32 {
        self.at.line
    }

    pub fn position(&self) -> Position {
        self.at
    }

    /// A copy without `metadata.namespace`, for an object whose kind is cluster-scoped.
    pub fn without_namespace(&self) -> Self {
        if self.id.namespace.is_none() {
            return self.clone();
        }
        let mut value = self.value();
        if let Some(metadata) = value["metadata"].as_object_mut() {
            metadata.remove("namespace");
        }
        Self { id: ObjectRef { namespace: None, ..self.id.clone() }, json: compact(&value), ..*self }
    }
}

fn compact(value: &Value) -> Bytes {
    let json = serde_json::to_vec(value).expect("a Value has only string keys");
    json.into_boxed_slice().into()
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.json).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value =
            read_json(<&RawValue>::deserialize(deserializer)?.get().as_bytes()).map_err(serde::de::Error::custom)?;
        Self::from_value(value).map_err(serde::de::Error::custom)
    }
}

/// Leaves out the body, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("id", &self.id).field("line", &self.line()).finish_non_exhaustive()
    }
}
