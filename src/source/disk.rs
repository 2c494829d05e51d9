//! Files on this machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::reply::{Body, Failure, Reply};

/// Stands in for the ETag of a pipe, which gives its contents only once while a pass reads its channel twice.
const PIPE: &str = "pipe";

pub(super) async fn get(path: &str, etag: Option<&str>) -> Result<Reply, Failure> {
    if etag == Some(PIPE) {
        return Ok(Reply::Unchanged);
    }
    let path = PathBuf::from(path);
    tokio::task::spawn_blocking(move || read(&path)).await.map_err(io::Error::from)?
}

fn read(path: &Path) -> Result<Reply, Failure> {
    let mut file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::lasting("there is no such file").with_hint("Check the path"),
        _ => error.into(),
    })?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Failure::lasting("it is a folder")
            .with_hint("Name the file in it; `channels build` writes a channel for a folder of manifests"));
    }
    let mut body = Body::expecting(Some(metadata.len()))?;
    let mut chunk = [0; 16 * 1024];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(body.finish((!metadata.is_file()).then(|| PIPE.into()))),
            length => body.push(&chunk[..length])?,
        }
    }
}
