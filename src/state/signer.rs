//! The public key that verified an addon's release. It verifies the next release too, if no key is given for that.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::source::VerifyKey;

const FORMAT_VERSION: u32 = 1;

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
