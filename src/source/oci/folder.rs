//! A folder that was pushed as one layer: a tar archive, compressed with gzip. It is unpacked in memory only.

use std::collections::HashMap;
use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

use crate::channel::normalised;
use crate::manifest::{MAX_FILE_BYTES, MIB};
use crate::source::reply::{Failure, check_size};

/// Headers count too, so this also bounds the number of files.
const MAX_UNPACKED_BYTES: usize = 256 * MIB;

const MAX_LINKS: usize = 16;

pub(super) struct Folder(HashMap<String, Entry>);

enum Entry {
    File(Bytes),
    /// The path that it leads to.
    Link(String),
}

impl Folder {
    pub fn unpack(layer: &[u8]) -> Result<Self, Failure> {
        let mut archive = Archive::new(MultiGzDecoder::new(layer).take(MAX_UNPACKED_BYTES as u64));
        let entries = entries_of(&mut archive);
        if archive.into_inner().limit() == 0 {
            return Err(Failure::lasting(format!(
                "its folder unpacks to more than the limit of {} MiB",
                MAX_UNPACKED_BYTES / MIB
            ))
            .with_hint("Push the files one by one, or as several folders"));
        }
        entries.map(Self).map_err(|error| Failure::lasting(format!("its folder is no tar archive with gzip: {error}")))
    }

    /// `path` must be [`normalised`].
    pub fn get(&self, path: &str) -> Result<Option<Bytes>, Failure> {
        let mut path = path;
        for _ in 0..MAX_LINKS {
            match self.0.get(path) {
                Some(Entry::File(file)) => return check_size(file.len(), MAX_FILE_BYTES).map(|()| Some(file.clone())),
                Some(Entry::Link(target)) => path = target,
                None => break,
            }
        }
        Ok(None)
    }
}

fn entries_of(archive: &mut Archive<impl Read>) -> io::Result<HashMap<String, Entry>> {
    let mut entries = HashMap::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = normalised(&String::from_utf8_lossy(&entry.path_bytes()));
        let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
        let kept = match entry.header().entry_type() {
            EntryType::Regular => {
                let mut contents = Vec::new();
                if entry.read_to_end(&mut contents)? as u64 != entry.size() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                Entry::File(contents.into())
            }
            EntryType::Symlink if !target.starts_with('/') => Entry::Link(normalised(&format!("{path}/../{target}"))),
            EntryType::Link => Entry::Link(normalised(&target)),
            _ => continue,
        };
        entries.insert(path, kept);
    }
    Ok(entries)
}
