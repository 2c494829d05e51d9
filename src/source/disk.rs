//! Files on this machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::reply::{ReadFailure, StoreReply, check_size};
use crate::manifest::MAX_FILE_BYTES;

/// A fake ETag for pipes, so that their contents are cached. A pipe can be read only once, but a pass reads its channel
/// twice.
const PIPE: &str = "pipe";

pub(super) async fn get(path: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
    if etag == Some(PIPE) {
        return Ok(StoreReply::Unchanged);
    }
    let is_pipe = tokio::fs::metadata(path).await.is_ok_and(|metadata| !metadata.is_file());
    Ok(StoreReply::File { contents: contents(path).await?, etag: is_pipe.then(|| PIPE.into()) })
}

pub(super) async fn contents(path: impl Into<PathBuf>) -> Result<Bytes, ReadFailure> {
    let path = path.into();
    tokio::task::spawn_blocking(move || read(&path)).await.map_err(io::Error::from)?
}

pub(super) fn read(path: &Path) -> Result<Bytes, ReadFailure> {
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ReadFailure::missing("there is no such file").with_hint("Check the path"),
        _ => error.into(),
    })?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(ReadFailure::permanent("it is a folder")
            .with_hint("Name the file in it; `channels build` writes a channel for a folder of manifests"));
    }
    let length = metadata.len().try_into().unwrap_or(usize::MAX);
    check_size(length, MAX_FILE_BYTES)?;
    let mut contents = Vec::with_capacity(length);
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents)?;
    check_size(contents.len(), MAX_FILE_BYTES)?;
    Ok(contents.into())
}
