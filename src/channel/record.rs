//! The annotation that says which release of an addon is installed. kOps reads and writes it too.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::hash::sha256_in;
use super::location::{Location, canonical, without_secrets};

/// kOps takes every annotation with this prefix for a record.
pub(crate) const RECORD_PREFIX: &str = "addons.k8s.io/";

/// kOps raises this to have every addon applied once more.
pub(super) const SYSTEM_GENERATION: i64 = 1;

/// A release of an addon, as the cluster records it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// The channel that offered it, without passwords or queries. Empty for a manifest from memory.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "location_without_secrets")]
    pub channel: String,
    /// The `id` of its channel entry, if it has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The `manifestHash` of its channel entry, if it has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manifest_hash: String,
    /// The digest of the policy's patches that it is applied with, if there are any. It is no part of kOps' record.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub patches_digest: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) system_generation: i64,
    /// Whether `channel` has lost a query, and so may now lead to another file. kOps ignores this field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_query: bool,
}

/// kOps records a URL as it was given. So its secrets are dropped whenever one is read from the cluster.
pub(crate) fn location_without_secrets<'de, D: Deserializer<'de>>(stored: D) -> Result<String, D::Error> {
    Ok(without_secrets(&String::deserialize(stored)?).into_owned())
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

impl Record {
    /// `None` if the annotation is not a record.
    pub(crate) fn parse(annotation: &str) -> Option<Self> {
        let mut fields: Map<String, Value> = serde_json::from_str(annotation).ok()?;
        fields.retain(|name, value| !value.is_null() && name != "patchesDigest");
        serde_json::from_value(fields.into()).ok()
    }

    /// The annotation's channel with any credentials that kOps recorded, to read it with.
    pub(crate) fn location_in(annotation: &str) -> Option<Location> {
        let fields: Value = serde_json::from_str(annotation).ok()?;
        Location::parse(fields["channel"].as_str()?).ok()
    }

    pub(crate) fn to_annotation(&self) -> String {
        let for_kops = Self { patches_digest: String::new(), ..self.clone() };
        serde_json::to_string(&for_kops).expect("a record is strings and a number")
    }

    /// What people call the release: its hash, or else its id.
    pub(crate) fn name(&self) -> &str {
        if self.manifest_hash.is_empty() { &self.id } else { &self.manifest_hash }
    }

    /// Only a SHA-256 can be shortened. The token `v1` is not short for `v10`.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let digits = sha256_in(name).unwrap_or(name).to_lowercase();
        let starts_sum = sha256_in(&self.manifest_hash)
            .is_some_and(|sum| [sum, &self.manifest_hash].iter().any(|hash| hash.to_lowercase().starts_with(&digits)));
        !name.is_empty() && (name == self.name() || starts_sum && digits.len() >= 4)
    }

    /// Whether both records name the same channel, even if they spell its location differently.
    pub(crate) fn same_channel(&self, other: &Self) -> bool {
        self.origin().is_some_and(|origin| other.origin() == Some(origin))
    }

    /// The channel's location in canonical form, or `None` if the record has no usable one.
    pub(crate) fn origin(&self) -> Option<String> {
        canonical(&self.channel)
    }

    /// Whether both have the same `id`, `manifestHash` and patches. The channel is not compared, because kOps' state
    /// store may move.
    pub(crate) fn same_release(&self, other: &Self) -> bool {
        self.same_manifest(other) && self.patches_digest == other.patches_digest
    }

    /// Whether the two releases differ at most in their patches.
    pub(crate) fn same_manifest(&self, other: &Self) -> bool {
        self.id == other.id && self.manifest_hash == other.manifest_hash
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::{Addon, Location, Manifest};

    fn addon(id: &str) -> Addon {
        let manifest = Manifest::At(Location::parse("a.yaml").unwrap());
        Addon { id: id.into(), hash: "h".into(), ..Addon::new("dns", "s3://b/c", manifest) }
    }

    #[test]
    fn is_written_as_kops_writes_it() {
        let with_id = r#"{"channel":"s3://b/c","id":"i","manifestHash":"h","systemGeneration":1}"#;
        assert_eq!(addon("i").record().to_annotation(), with_id);
        assert_eq!(addon("").record().to_annotation(), with_id.replace(r#""id":"i","#, ""));
    }

    #[test]
    fn id_hash_and_generation_decide_what_is_due() {
        for (annotation, due) in [
            (r#"{"channel":"moved","manifestHash":"h","systemGeneration":1}"#, false),
            (r#"{"version":"9.99.0","id":null,"manifestHash":"h","systemGeneration":7}"#, false),
            (r#"{"manifestHash":"h"}"#, true),
            (r#"{"id":"other","manifestHash":"h","systemGeneration":1}"#, true),
            (r#"{"manifestHash":"other","systemGeneration":1}"#, true),
            (r#"["", "", "h", 1]"#, true),
            ("{", true),
        ] {
            assert_eq!(addon("").is_due(Record::parse(annotation).as_ref()), due, "{annotation}");
        }
    }
}
