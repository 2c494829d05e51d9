//! The folder that `build` reads and writes.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::kustomize::has_kustomization;
use crate::error::{Error, ErrorKind};
use crate::source::SIGNATURE_SUFFIXES;

pub(super) const CHANNEL_FILE: &str = "channel.yaml";

/// The subfolder for the labelled copies of manifests. It is not a valid addon name, so it cannot clash with one.
pub(super) const OUTPUT: &str = "_built";

/// Limits the search for manifests, which a symbolic link to a parent folder would otherwise make endless.
const MAX_DEPTH: usize = 16;

/// What an addon is made from.
pub(super) struct Inputs {
    /// `NAME.yaml` by itself, or the manifests below `NAME/` in the order of their paths.
    pub files: Vec<PathBuf>,
    /// `NAME/`, if it has a kustomization. `files` then has every file below it.
    pub kustomization: Option<PathBuf>,
}

pub(super) fn find_addons(dir: &Path) -> Result<BTreeMap<String, Inputs>, Error> {
    let mut addons = BTreeMap::new();
    for path in children(dir)?.into_iter().filter(|path| !is_channel_or_signature(path)) {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let kustomization = has_kustomization(&path).then(|| path.clone());
        let mut files = files_at(&path, 0)?;
        if kustomization.is_none() {
            files.iter().try_for_each(|file| refuse_kustomization(file))?;
            files.retain(|file| is_manifest(file));
        }
        if !files.is_empty() && addons.insert(name.clone(), Inputs { files, kustomization }).is_some() {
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

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The files beside a kustomization may be patches, which must not be taken for whole objects.
fn refuse_kustomization(file: &Path) -> Result<(), Error> {
    let is_named_so = file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"));
    if !is_named_so || file.extension().is_some() && !is_manifest(file) {
        return Ok(());
    }
    let message = format!("{} is not the kustomization of an addon", file.display());
    let hint = "An addon's is NAME/kustomization.yaml. Keep bases outside, or in a folder whose name starts with _";
    Err(Error::new(ErrorKind::InvalidFile, message).with_hint(hint))
}

fn files_at(path: &Path, depth: usize) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    if depth == MAX_DEPTH {
        return Err(failed("read", path, &io::Error::other("the folders are nested too deeply")));
    }
    let below = children(path)?.iter().map(|child| files_at(child, depth + 1)).collect::<Result<Vec<_>, _>>()?;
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

pub(super) fn has_contents(path: &Path, contents: &[u8]) -> bool {
    fs::read(path).is_ok_and(|existing| existing == contents)
}

/// The permissions for a copy of `sources`. It gives its group and others only what all of those give them, because
/// they can hold Secrets.
pub(super) fn mode_for(sources: &[PathBuf]) -> u32 {
    let modes = sources.iter().filter_map(|source| Some(source.metadata().ok()?.permissions().mode()));
    modes.fold(0o666, |mode, source| mode & (source | 0o600))
}

/// Replaces a file in one step, unless it has these contents already. Returns whether it did.
pub(super) fn write(path: &Path, contents: &[u8], mode: u32) -> Result<bool, Error> {
    let is_private_enough = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 & !mode == 0);
    if is_private_enough && has_contents(path, contents) {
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
