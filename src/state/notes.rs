//! The values of the annotations that we keep beside kOps' record of an addon.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::channel::Record;
use crate::source::VerifyKey;

/// The format version of [`Note`], [`Listing`] and [`Signer`].
const FORMAT_VERSION: u32 = 1;

/// Names a release that is rolled back, pending, approved, or recorded with patches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    version: u32,
    id: String,
    manifest_hash: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    patches_digest: String,
    /// How the release failed, unless a person asked for the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether a pending release is one that a rollback leads to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// Whether a pending release began with a canary.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
}

impl Note {
    pub fn new(release: &Record, failure: Option<String>) -> Self {
        let Record { id, manifest_hash, patches_digest, .. } = release.clone();
        Self { version: FORMAT_VERSION, id, manifest_hash, patches_digest, failure, rollback: false, canary: false }
    }

    /// Stands for the addon's removal, as an approval or as what is pending.
    pub fn removal() -> Self {
        Self::new(&Record { id: "removal".into(), ..Record::default() }, None)
    }

    pub fn names(&self, release: &Record) -> bool {
        self.release().same_release(release)
    }

    /// Whether, as a skip note, it keeps `offered` out.
    pub fn skips(&self, offered: &Record, recorded: Option<&Record>) -> bool {
        self.names(offered) || self.is_for_any_patches(recorded) && self.release().same_manifest(offered)
    }

    /// Other patches may cure a release that failed, but a person who went back from a manifest does not want it with
    /// any patches.
    pub fn is_for_any_patches(&self, recorded: Option<&Record>) -> bool {
        self.failure.is_none() && !recorded.is_some_and(|recorded| recorded.same_manifest(&self.release()))
    }

    pub fn release(&self) -> Record {
        let Self { id, manifest_hash, patches_digest, .. } = self.clone();
        Record { id, manifest_hash, patches_digest, ..Record::default() }
    }
}

/// A person's request to leave an addon, or every addon, alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hold {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// In seconds since 1970, by the API server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
}

impl Hold {
    /// `None` if it has ended by `now`. Any text but `false` is a hold.
    pub(super) fn parse(annotation: &str, now: i64) -> Option<Self> {
        let hold: Self = serde_json::from_str(annotation).unwrap_or_default();
        (annotation != "false" && hold.until.is_none_or(|until| now < until)).then_some(hold)
    }

    pub(super) fn to_annotation(&self) -> String {
        if *self == Self::default() {
            return "true".into();
        }
        let mut fields = json!(self);
        fields["version"] = 2.into();
        fields.to_string()
    }
}

/// Which channels list an addon. It is written only for an addon that the policy may remove.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Listing {
    /// When a pass first missed the addon in its own channel.
    pub missed_since: Option<i64>,
    /// Another channel that has offered it.
    pub also_in: Option<String>,
}

impl Listing {
    pub(super) fn parse(annotation: &str) -> Self {
        let note: Value = serde_json::from_str(annotation).unwrap_or_default();
        Self { missed_since: note["missedSince"].as_i64(), also_in: note["alsoIn"].as_str().map(Into::into) }
    }

    /// `None` if there is nothing to note.
    pub(super) fn to_annotation(&self) -> Option<String> {
        let note = json!({"version": FORMAT_VERSION, "missedSince": self.missed_since, "alsoIn": self.also_in});
        (*self != Self::default()).then(|| note.to_string())
    }
}

/// The public key that verified an addon's release. It verifies the next release too, if no key is given for that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Signer {
    version: u32,
    /// DER in base64, as between the lines of a PEM file.
    key: String,
}

impl Signer {
    pub fn new(key: Bytes) -> Self {
        Self { version: FORMAT_VERSION, key: BASE64_STANDARD.encode(key) }
    }

    /// A damaged annotation gives a key that verifies nothing, so that damage never turns verification off.
    pub(super) fn parse(annotation: &str) -> Self {
        serde_json::from_str(annotation).unwrap_or_default()
    }

    pub fn key(&self) -> VerifyKey {
        VerifyKey::from_der(BASE64_STANDARD.decode(&self.key).unwrap_or_default().into())
    }
}
