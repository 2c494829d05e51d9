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

pub(crate) fn is_sha256(digits: &str) -> bool {
    digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The SHA-256 in a `manifestHash`. It may follow the algorithm's name, as in registries, or come before a file's name,
/// as `sha256sum` prints it. Any other value is a version token that a person chose, and cannot be checked.
pub(crate) fn sha256_in(hash: &str) -> Option<&str> {
    let rest = match hash.trim().split_once([':', '-', '=']) {
        Some((algorithm, rest)) if algorithm.eq_ignore_ascii_case("sha256") => rest,
        _ => hash,
    };
    rest.split_whitespace().next().filter(|digits| is_sha256(digits))
}

/// For a manifest without objects, which would prune the whole addon. A failed upload or a failed script leaves such a
/// file too, so only its SHA-256 shows that it is meant. This check is made even when hash verification is off.
pub(crate) fn check_empty_is_meant(file: &str, manifest: &[u8], expected: &str) -> Result<(), Error> {
    if sha256_in(expected).is_some() && check_hash(file, manifest, expected).is_ok() {
        return Ok(());
    }
    let message = format!("{file} is empty of objects, and its manifestHash does not show that this is meant");
    let hint = "Upload it again. If the addon is to have no objects, give the file's SHA-256 as its manifestHash";
    Err(Error::new(ErrorKind::HashMismatch, message).with_hint(hint).retryable(true))
}

pub(crate) fn check_hash(file: &str, manifest: &[u8], expected: &str) -> Result<(), Error> {
    let Some(expected) = sha256_in(expected) else { return Ok(()) };
    let is_expected = |hash: String| hash.eq_ignore_ascii_case(expected);
    // The decoded text is tried too, because Git and editors change line ends and encodings without changing the
    // objects.
    if is_expected(manifest_hash(manifest))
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
    fn a_hash_is_checked_however_it_is_spelt() {
        for spelling in ["sha256:X", "SHA256: X", " X\n", "sha256-X", "X  -", "X *my-cni.yaml"] {
            let spelling = spelling.replace('X', OF_ABC);
            assert_eq!(check_hash("m.yaml", b"abc", &spelling), Ok(()));
            assert!(check_hash("m.yaml", b"ab", &spelling).is_err(), "{spelling}");
        }
    }

    #[test]
    fn a_mismatch_may_be_an_upload_under_way() {
        let error = check_hash("m.yaml", b"ab", OF_ABC).unwrap_err();
        assert!(error.kind() == ErrorKind::HashMismatch && error.is_retryable() && error.message().contains(OF_ABC));
    }
}
