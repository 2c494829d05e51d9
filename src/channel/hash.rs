//! The hash that ties a manifest to its channel entry.

use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind};
use crate::manifest::decode;

/// As kOps computes it: the SHA-256 of the text without the white space around it.
pub(crate) fn manifest_hash(manifest: &[u8]) -> String {
    sha256(str::from_utf8(manifest).map_or(manifest.trim_ascii(), |text| text.trim().as_bytes()))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether a `manifestHash` is a SHA-256. Any other value is a version token that a person chose, and cannot be checked
/// against the manifest.
pub(crate) fn is_sha256(hash: &str) -> bool {
    hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Refuses a blank manifest unless `expected` is its SHA-256. A failed upload can leave an empty file, and applying
/// that would prune the whole addon. So this check is made even when hash verification is off.
pub(crate) fn check_upload(file: &str, manifest: &[u8], expected: &str) -> Result<(), Error> {
    let is_blank =
        !manifest.iter().any(u8::is_ascii_graphic) && decode(manifest).is_ok_and(|text| text.trim().is_empty());
    if !is_blank || is_sha256(expected) && check_hash(file, manifest, expected).is_ok() {
        return Ok(());
    }
    let message = format!("{file} is empty, and its manifestHash does not show that this is meant");
    let hint = "Upload it again. If the addon is to have no objects, say so in a comment in the file";
    Err(Error::new(ErrorKind::HashMismatch, message).with_hint(hint).retryable(true))
}

pub(crate) fn check_hash(file: &str, manifest: &[u8], expected: &str) -> Result<(), Error> {
    let is_expected = |hash: String| hash.eq_ignore_ascii_case(expected);
    // The decoded text is tried too, because Git and editors change line ends and encodings without changing the
    // objects.
    if !is_sha256(expected)
        || is_expected(manifest_hash(manifest))
        || is_expected(sha256(manifest))
        || decode(manifest)
            .is_ok_and(|text| is_expected(manifest_hash(text.as_bytes())) || is_expected(sha256(text.as_bytes())))
    {
        return Ok(());
    }
    let message = format!("{file} has the hash {}, but its channel gives {expected}", manifest_hash(manifest));
    Err(Error::new(ErrorKind::HashMismatch, message)
        .with_hint("If an upload is under way, wait for it; if the manifest was edited, update its manifestHash")
        .retryable(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn the_hash_leaves_out_surrounding_space() {
        assert_eq!(manifest_hash("\n\u{a0}abc \n".as_bytes()), OF_ABC);
    }

    #[test]
    fn trimmed_raw_and_re_saved_text_all_match() {
        for expected in [sha256(b"a\nb"), sha256(b"a\nb\n"), sha256(b"a\nb").to_uppercase(), "any token".into()] {
            for manifest in ["a\nb\n", "\u{feff}a\r\nb\r\n"] {
                assert_eq!(check_hash("m.yaml", manifest.as_bytes(), &expected), Ok(()));
            }
        }
    }

    #[test]
    fn a_mismatch_may_be_an_upload_under_way() {
        let error = check_hash("m.yaml", b"ab", OF_ABC).unwrap_err();
        assert!(error.kind() == ErrorKind::HashMismatch && error.is_retryable() && error.message().contains(OF_ABC));
    }
}
