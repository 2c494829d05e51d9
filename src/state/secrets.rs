//! How revisions and journals are kept in Secrets in `kube-system`: as gzipped JSON, cut into parts of one Secret each.

use std::io::{Read, Write as _};
use std::slice::Chunks;

use base64::DecodeError;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::cluster::{Api, Call, Class, Failure, PRUNE_ANNOTATION, SECRETS, Write, Writer, escaped};
use crate::ownership::BOOKKEEPER;

/// A Secret holds 1 MiB.
const PART_SIZE: usize = 900 << 10;
/// JSON can be larger than the 64 MiB of YAML that it came from.
const UNPACKED_LIMIT: u64 = 256 << 20;

pub(super) fn pack(text: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text)?;
    packer.finish()
}

/// `None` if it is not gzip.
pub(super) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    GzDecoder::new(packed).take(UNPACKED_LIMIT).read_to_end(&mut text).ok().map(|_| text)
}

pub(super) fn split(packed: &[u8]) -> Chunks<'_, u8> {
    packed.chunks(PART_SIZE)
}

/// The Secret that holds one `part`. `mark` is its type, and the key of the label that names the `addon`.
pub(super) fn part_secret(name: &str, mark: &str, addon: &str, part: &[u8]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {mark: addon}, "annotations": {PRUNE_ANNOTATION: "false"}},
        "type": mark,
        "data": {"part": BASE64_STANDARD.encode(part)},
    })
}

/// Appends the part that `secret` holds to `packed`.
pub(super) fn append_part(packed: &mut Vec<u8>, secret: &Value) -> Result<(), DecodeError> {
    BASE64_STANDARD.decode_vec(secret["data"]["part"].as_str().unwrap_or_default(), packed)
}

/// The Secret's name must have a hash of the content in it, since one that exists already is taken to be the same.
pub(super) async fn create_part(writer: &Writer, secret: &Value) -> Result<(), Failure> {
    match writer.send(Write::create(SECRETS, secret, BOOKKEEPER)).await {
        Err(failure) if failure.class == Class::AlreadyExists => Ok(()),
        other => other,
    }
}

pub(super) async fn get_secret(api: &Api, name: &str) -> Result<Value, Failure> {
    api.object(Call::get(&secret_path(name))).await
}

/// Deletes the Secrets with these names and UIDs.
pub(crate) async fn delete_secrets(writer: &Writer, secrets: &[(String, String)]) -> Result<(), Failure> {
    for (name, uid) in secrets {
        writer.delete(&secret_path(name), uid).await?;
    }
    Ok(())
}

/// An addon's name, in the characters that a Secret's name may have.
pub(super) fn sanitised(addon: &str) -> String {
    addon.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect()
}

pub(super) fn secret_path(name: &str) -> String {
    format!("{SECRETS}/{}", escaped(name))
}
