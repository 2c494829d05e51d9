//! A folder that was pushed as one layer: a tar archive, compressed with gzip. It is unpacked in memory only.

use std::collections::HashMap;
use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

use crate::channel::normalised;
use crate::manifest::MAX_FILE_BYTES;
use crate::source::reply::{ReadFailure, check_size};

/// The limit for all folders of an artifact together. Tar headers count too, so this also limits the number of files.
pub(super) const MAX_UNPACKED_BYTES: u64 = 256 << 20;

const MAX_LINKS: usize = 16;

pub(super) struct Folder(HashMap<String, Item>);

enum Item {
    File(Bytes),
    /// The path that it leads to.
    Link(String),
}

impl Folder {
    /// Unpacks `layer`, and subtracts the unpacked size from `room`, which is the number of bytes still allowed.
    pub fn unpack(layer: &[u8], room: &mut u64) -> Result<Self, ReadFailure> {
        let mut archive = Archive::new(MultiGzDecoder::new(layer).take(*room));
        let entries = entries_of(&mut archive);
        *room = archive.into_inner().limit();
        if *room == 0 {
            let why = format!("its folders unpack to more than the limit of {} MiB", MAX_UNPACKED_BYTES >> 20);
            return Err(ReadFailure::permanent(why).with_hint("Push the files one by one"));
        }
        entries
            .map(Self)
            .map_err(|error| ReadFailure::permanent(format!("its folder is no tar archive with gzip: {error}")))
    }

    /// `path` must be [`normalised`].
    pub fn get(&self, path: &str) -> Result<Option<Bytes>, ReadFailure> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            // A link may stand for the file, or for a folder above it.
            let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
            match ends.filter_map(|end| Some((self.0.get(&path[..end])?, &path[end..]))).next() {
                Some((Item::File(file), "")) => {
                    check_size(file.len(), MAX_FILE_BYTES)?;
                    return Ok(Some(file.clone()));
                }
                Some((Item::Link(target), rest)) => path = normalised(&format!("{target}{rest}")),
                _ => break,
            }
        }
        Ok(None)
    }
}

fn entries_of(archive: &mut Archive<impl Read>) -> io::Result<HashMap<String, Item>> {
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
                Item::File(contents.into())
            }
            EntryType::Symlink if !target.starts_with('/') => Item::Link(normalised(&format!("{path}/../{target}"))),
            EntryType::Link => Item::Link(normalised(&target)),
            _ => continue,
        };
        entries.insert(path, kept);
    }
    Ok(entries)
}
