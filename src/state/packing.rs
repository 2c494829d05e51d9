//! What revisions and journals share in how they are kept in Secrets.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::cluster::{SECRETS, escaped};

/// A Secret holds 1 MiB.
pub(super) const PART_SIZE: usize = 900 << 10;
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

/// An addon's name as a part of a Secret's.
pub(super) fn readable(addon: &str) -> String {
    addon.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect()
}

pub(super) fn secret_path(name: &str) -> String {
    format!("{SECRETS}/{}", escaped(name))
}
