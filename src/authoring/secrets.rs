//! Finds what is still encrypted, and private keys, which whoever reads the channel would get.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::Problem;
use crate::manifest::{Flaw, YamlNode};

/// How each value starts that SOPS has encrypted.
const ENCRYPTED: &str = "ENC[AES256_GCM,";

/// The problem with a Secret, a ConfigMap or a whole document that SOPS has encrypted. Other kinds may be for an
/// operator that decrypts them.
pub(super) fn check_encryption(file: &str, object: &YamlNode<'_>) -> Option<Problem> {
    let kind = object.get("kind")?.spelling()?;
    let is_configuration = kind == "Secret" || kind == "ConfigMap" && object.get("sops").is_some();
    // A Secret may also have been generated from a file that is encrypted.
    let is_ciphertext = |text: &str| text.starts_with(ENCRYPTED) || text.contains(ENCRYPTED) && text.contains("sops");
    let is_encrypted = kind.starts_with(ENCRYPTED) || is_configuration && has_text(object, &is_ciphertext);
    if !is_encrypted {
        return None;
    }
    let flaw = Flaw::new(object.at, "it is still encrypted with SOPS, and would be applied as it is");
    let hint = "The nodes decrypt nothing. Leave secrets to an operator that fetches or decrypts them in the cluster";
    let subject = if is_configuration { object.subject() } else { None };
    Some(Problem::error(file, flaw.with_hint(hint).inside(subject)))
}

pub(super) fn check_private_key(object: &YamlNode<'_>) -> Option<Flaw> {
    // A key has both of its lines, with more than a placeholder between them.
    let is_key = |text: &str| text.split("PRIVATE KEY-----").skip(1).any(|it| it.find("-----END") > Some(60));
    has_text(object, &is_key).then(|| {
        Flaw::new(object.at, "it holds a private key, which whoever can read the channel gets")
            .with_hint("Have the key made in the cluster, as by cert-manager")
    })
}

/// Whether `text`, or something that is encoded in it, passes `test`. A kubeconfig in a Secret has its key in base64
/// twice.
fn contains(text: &str, test: &dyn Fn(&str) -> bool) -> bool {
    let decode = |encoded: &str| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok();
    let whole = decode(&text.split_whitespace().collect::<String>()).filter(|it| !it.is_empty());
    if let Some(decoded) = whole {
        return contains(&decoded, test);
    }
    let mut words = text.split(|c: char| c.is_whitespace() || "\"',".contains(c)).filter(|word| word.len() > 100);
    test(text) || words.any(|word| decode(word).is_some_and(|decoded| contains(&decoded, test)))
}

fn has_text(node: &YamlNode<'_>, test: &dyn Fn(&str) -> bool) -> bool {
    if let Some(text) = node.spelling() {
        return contains(text, test);
    }
    let values = node.entries().unwrap_or_default().iter().map(|entry| &entry.value);
    values.chain(node.items().unwrap_or_default()).any(|value| has_text(value, test))
}
