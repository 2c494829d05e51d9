//! Finds what is still encrypted, and private keys, which whoever reads the channel would get.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::Problem;
use crate::manifest::{Flaw, YamlNode};

/// How each value starts that SOPS has encrypted.
const ENCRYPTED: &str = "ENC[AES256_GCM,";

/// The problem with a Secret or a whole document that SOPS has encrypted. Other kinds may be for an operator that
/// decrypts them.
pub(super) fn check_encryption(file: &str, object: &YamlNode<'_>) -> Option<Problem> {
    let kind = object.get("kind")?.spelling()?;
    // A Secret may also have been generated from a file that is encrypted.
    let is_ciphertext = |text: &str| text.starts_with(ENCRYPTED) || text.contains(ENCRYPTED) && text.contains("sops");
    let is_encrypted = kind.starts_with(ENCRYPTED) || kind == "Secret" && has_text(object, &is_ciphertext);
    if !is_encrypted {
        return None;
    }
    let flaw = Flaw::new(object.at, "it is still encrypted with SOPS, and would be applied as it is");
    let hint = "The nodes decrypt nothing. Leave secrets to an operator that fetches or decrypts them in the cluster";
    Some(Problem::error(file, flaw.with_hint(hint).inside(object.subject().filter(|_| kind == "Secret"))))
}

pub(super) fn check_private_key(object: &YamlNode<'_>) -> Option<Flaw> {
    let is_key = |text: &str| {
        let is_private = |block: &pem::Pem| block.tag().ends_with("PRIVATE KEY") && !block.contents().is_empty();
        text.contains("PRIVATE KEY-----") && pem::parse_many(text).is_ok_and(|blocks| blocks.iter().any(is_private))
    };
    has_text(object, &is_key).then(|| {
        Flaw::new(object.at, "it holds a private key, which whoever can read the channel gets")
            .with_hint("Have the key made in the cluster, as by cert-manager")
    })
}

/// Whether any value below `node` passes `test`, as it is or decoded from base64.
fn has_text(node: &YamlNode<'_>, test: &dyn Fn(&str) -> bool) -> bool {
    if let Some(text) = node.spelling() {
        let decoded = || BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
        return test(text) || decoded().is_some_and(|bytes| str::from_utf8(&bytes).is_ok_and(test));
    }
    let values = node.entries().unwrap_or_default().iter().map(|entry| &entry.value);
    values.chain(node.items().unwrap_or_default()).any(|value| has_text(value, test))
}
