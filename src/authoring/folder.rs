//! The folder that `build` reads and writes.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind};
use crate::source::SIGNATURE_SUFFIXES;

pub(super) const CHANNEL_FILE: &str = "channel.yaml";

/// The subfolder for the labelled copies of manifests. It is not a valid addon name, so it cannot clash with one.
pub(super) const OUTPUT: &str = "_built";

/// Limits the search for manifests, which a symbolic link to a parent folder would otherwise make endless.
const MAX_DEPTH: usize = 16;

/// Each addon's files: `NAME.yaml` by itself, or everything below `NAME/` in the order of their paths.
pub(super) fn find_addons(dir: &Path) -> Result<BTreeMap<String, Vec<PathBuf>>, Error> {
    let mut addons = BTreeMap::new();
    for path in children(dir)?.into_iter().filter(|path| !is_channel_or_signature(path)) {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let files = manifests_at(&path, 0)?;
        if !files.is_empty() && addons.insert(name.clone(), files).is_some() {
            let message = format!("{} is the second file or folder for the addon {name}", path.display());
            return Err(
                Error::new(ErrorKind::InvalidFile, message).with_hint("Move them into one folder, or rename one")
            );
        }
    }
    Ok(addons)
}

fn is_channel_or_signature(path: &Path) -> bool {
    let suffix = path.file_name().and_then(|name| name.to_str()?.strip_prefix(CHANNEL_FILE));
    suffix.is_some_and(|suffix| suffix.is_empty() || SIGNATURE_SUFFIXES.contains(&suffix))
}

fn manifests_at(path: &Path, depth: usize) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        let extension = path.extension().unwrap_or_default();
        let is_manifest = ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known));
        return Ok(if is_manifest { vec![path.into()] } else { Vec::new() });
    }
    if depth == MAX_DEPTH {
        return Err(failed("read", path, &io::Error::other("the folders are nested too deeply")));
    }
    let below = children(path)?.iter().map(|child| manifests_at(child, depth + 1)).collect::<Result<Vec<_>, _>>()?;
    Ok(below.concat())
}

/// Sorted, and without those whose names start with a dot or an underscore.
fn children(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| failed("read", dir, &error))?.into_iter();
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

pub(super) fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// Replaces a file in one step, unless it has these contents already. Returns whether it did.
///
/// The file gives its group and others only the permissions that all its `sources` give them, because those can hold
/// Secrets.
pub(super) fn write(path: &Path, contents: &[u8], sources: &[PathBuf]) -> Result<bool, Error> {
    let modes = sources.iter().filter_map(|source| Some(source.metadata().ok()?.permissions().mode()));
    let mode = modes.fold(0o666, |mode, source| mode & (source | 0o600));
    let is_private_enough = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 & !mode == 0);
    if is_private_enough && fs::read(path).is_ok_and(|existing| existing == contents) {
        return Ok(false);
    }
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    let replace = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?.write_all(contents)?;
        fs::rename(&draft, path)
    };
    replace().map(|()| true).map_err(|error| {
        _ = fs::remove_file(&draft);
        failed("write", path, &error)
    })
}

pub(super) fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", path, &error)),
        _ => Ok(()),
    }
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Source, format!("cannot {action} {}: {error}", path.display()))
}
