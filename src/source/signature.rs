//! Signatures of channels, as `cosign sign-blob` makes them with a key.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::signature::{self, ParsedPublicKey, UnparsedPublicKey, VerificationAlgorithm};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::reply::ReadFailure;
use super::{Location, disk};
use crate::channel::{Fetched, Manifest, sha256_in};
use crate::error::{Error, ErrorKind};
use crate::manifest::decode;
use crate::text::listed;

/// The suffixes that turn a channel's file name into its signature's: cosign's bundle, then its older bare signature.
pub(crate) const SIGNATURE_SUFFIXES: [&str; 2] = [".sigstore.json", ".sig"];

/// Older releases of cosign hash with SHA-256 for every curve. Newer ones fit the hash to the curve.
const ALGORITHMS: [&dyn VerificationAlgorithm; 6] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
];

/// The public key that must have signed a channel, or several of which any one will do.
///
/// The signature is read from beside the channel, with `.sigstore.json` or `.sig` after its name, and is verified
/// offline. A signed channel must also give the SHA-256 of every manifest. Otherwise the channel fails with
/// [`ErrorKind::Signature`], and none of its addons is touched.
///
/// ```
/// # fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
/// let engine = engine.verify_key(addon_channels::VerifyKey::from_file("/etc/installer/cosign.pub")?);
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VerifyKey(Arc<[Bytes]>);

impl VerifyKey {
    /// Reads one or more `PUBLIC KEY` blocks, as `cosign generate-key-pair` writes them: ECDSA or RSA.
    pub fn from_pem(pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::parse(pem.as_ref()).map_err(|why| unusable("the key", why))
    }

    /// As [`from_pem`](Self::from_pem). It blocks while it reads the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        let pem = disk::read(path.as_ref()).map_err(|failure| unusable(&name, &failure.to_string()))?;
        Self::parse(&pem).map_err(|why| unusable(&name, why))
    }

    pub(crate) fn parse(pem: &[u8]) -> Result<Self, &'static str> {
        let blocks = decode(pem).ok().and_then(|text| pem::parse_many(&*text).ok()).unwrap_or_default();
        let mut keys = Vec::new();
        for block in blocks {
            let is_supported = ALGORITHMS.iter().any(|it| ParsedPublicKey::new(*it, block.contents()).is_ok());
            match block.tag() {
                "PUBLIC KEY" if is_supported => keys.push(block.into_contents().into()),
                "PUBLIC KEY" => return Err("it is no ECDSA or RSA key"),
                tag if tag.contains("PRIVATE") => return Err("it holds a private key"),
                _ => return Err("it holds something other than public keys"),
            }
        }
        if keys.is_empty() { Err("it holds no public key in PEM") } else { Ok(Self(keys.into())) }
    }

    pub(crate) fn from_der(key: Bytes) -> Self {
        Self([key].into())
    }

    /// Whether one of the keys has this SHA-256.
    pub(crate) fn includes(&self, fingerprint: &str) -> bool {
        self.0.iter().any(|key| crate::channel::sha256(key) == fingerprint)
    }

    /// Verifies a channel's `contents` against `signed`, the contents of the signature file at `name`. Returns the
    /// key that signed.
    pub(super) fn verify(
        &self,
        channel: &Location,
        contents: &[u8],
        name: &Location,
        signed: &[u8],
    ) -> Result<Bytes, Error> {
        let refuse = |why: &str| Error::new(ErrorKind::Signature, format!("the signature of {channel} {why}"));
        let Some(SignatureFile { signature, sha256 }) = SignatureFile::parse(signed) else {
            return Err(refuse(&format!("is not one that `cosign sign-blob` wrote: see {name}"))
                .with_hint(how_to_sign(channel)));
        };
        let is_by = |key: &Bytes| {
            ALGORITHMS.iter().any(|it| UnparsedPublicKey::new(*it, key).verify(contents, &signature).is_ok())
        };
        if let Some(key) = self.0.iter().find(|key| is_by(key)) {
            return Ok(key.clone());
        }
        // The digest in a bundle is not trusted. It is used only to choose a more helpful message.
        let (why, hint) = match sha256.map(|digest| digest == Sha256::digest(contents).as_slice()) {
            Some(true) => {
                ("was not made with the trusted key", "Sign it with that key, or trust the key that signed it")
            }
            Some(false) => (
                "is for other contents",
                "If an upload is under way, wait. If you changed the channel, sign it again. Otherwise find out who did",
            ),
            None => ("is for other contents, or by another key", "Find out who changed the channel, or sign it again"),
        };
        Err(refuse(why).with_hint(hint).retryable(true))
    }
}

impl fmt::Debug for VerifyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifyKey").finish_non_exhaustive()
    }
}

/// What a signature file says.
struct SignatureFile {
    signature: Vec<u8>,
    /// The digest of the signed contents, if the signature file has one.
    sha256: Option<Vec<u8>>,
}

impl SignatureFile {
    /// Takes a Sigstore bundle, the bundle of cosign 2, or a bare signature in base64.
    fn parse(file: &[u8]) -> Option<Self> {
        let text = decode(file).ok()?;
        let base64 = |text: &str| BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
        let bundle: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = &bundle["messageSignature"];
        let signature = base64(message["signature"].as_str().or(bundle["base64Signature"].as_str()).unwrap_or(&text))?;
        let digest = Some(&message["messageDigest"]).filter(|digest| digest["algorithm"] == "SHA2_256");
        let sha256 = digest.and_then(|digest| base64(digest["digest"].as_str()?));
        (!signature.is_empty()).then_some(Self { signature, sha256 })
    }
}

/// Checks that every manifest has a SHA-256 in the channel. The signature covers only the channel file, so that hash is
/// all that protects a manifest.
pub(super) fn check_pins(channel: &Fetched) -> Result<(), Error> {
    let addons = channel.entries.iter().map(|entry| &entry.addon);
    let unpinned = addons.filter(|addon| matches!(addon.manifest, Manifest::At(_)) && sha256_in(&addon.hash).is_none());
    let names: Vec<_> = unpinned.map(|addon| &addon.name).collect();
    if names.is_empty() {
        return Ok(());
    }
    let file = &channel.file;
    let names = listed(names, 5);
    let message = format!("{file} is signed, but its manifests are not: the manifestHash of {names} is no SHA-256");
    Err(Error::new(ErrorKind::Signature, message).with_hint(
        "Give every entry its manifest's SHA-256, as kOps and `channels build` do, and sign the channel again",
    ))
}

pub(super) fn unreadable(channel: &Location, failure: ReadFailure, name: &Location) -> Error {
    let hint = failure.is_missing.then(|| how_to_sign(channel));
    let cause = failure.into_error(name);
    let error = Error::new(ErrorKind::Signature, format!("{channel} needs a signature: {}", cause.message()));
    let error = error.retryable(cause.is_retryable());
    match hint.as_deref().or(cause.hint()) {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}

fn how_to_sign(channel: &Location) -> String {
    let shown = channel.to_string();
    let file = shown.rsplit('/').next().unwrap_or_default();
    let offline = "--use-signing-config=false --tlog-upload=false";
    format!("Run `cosign sign-blob --key KEY {offline} --bundle {file}.sigstore.json {file}`, and publish both files")
}

fn unusable(name: &str, why: &str) -> Error {
    Error::new(ErrorKind::Config, format!("cannot verify signatures with {name}: {why}"))
        .with_hint("Give the public key that `cosign generate-key-pair` wrote, such as cosign.pub")
}
