//! Finds a file among an artifact's layers. Whatever is downloaded is checked against its digest.

use std::collections::HashMap;

use bytes::Bytes;
use http::Method;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::folder::{Folder, MAX_UNPACKED_BYTES};
use super::reference::Reference;
use super::registry::Repository;
use crate::channel::{is_sha256, normalised, sha256};
use crate::manifest::MAX_FILE_BYTES;
use crate::source::http::MAX_METADATA_BYTES;
use crate::source::reply::{ReadFailure, check_size};
use crate::text::listed;

/// The annotation that holds a layer's file name.
const TITLE: &str = "org.opencontainers.image.title";

/// Marks a layer that oras made from a folder.
const UNPACK: &str = "io.deis.oras.content.unpack";

/// <https://github.com/opencontainers/image-spec/blob/main/manifest.md>
#[derive(Deserialize)]
struct ImageManifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: u64,
    annotations: Option<HashMap<String, String>>,
}

impl Layer {
    /// The digest becomes part of a URL, so it must not be able to name another path.
    fn has_valid_digest(&self) -> bool {
        match self.digest.split_once(':') {
            Some(("sha256", hash)) => is_sha256(hash) && !hash.contains(|c: char| c.is_ascii_uppercase()),
            Some((algorithm, hash)) => {
                algorithm.chars().all(|c| c.is_ascii_alphanumeric() || "+._-".contains(c))
                    && hash.chars().all(|c| c.is_ascii_alphanumeric() || "=_-".contains(c))
            }
            None => false,
        }
    }
}

/// The layers of a manifest, by their names.
pub(super) struct Artifact {
    pub digest: String,
    files: HashMap<String, Layer>,
    /// The paths in an archive begin with its name, which may be empty.
    folders: Vec<(String, Layer, OnceCell<Folder>)>,
    /// How many more bytes the folders may unpack to.
    room: Mutex<u64>,
}

impl Artifact {
    pub async fn download(repository: &Repository, reference: &Reference) -> Result<Self, ReadFailure> {
        let path = format!("manifests/{}", reference.version);
        let body = repository.request(Method::GET, &path, MAX_METADATA_BYTES).await?.into_body();
        let digest = checked_digest(&body, reference.digest())?;
        let manifest = serde_json::from_slice::<ImageManifest>(&body).ok();
        let manifest = manifest.filter(|it| it.layers.iter().all(Layer::has_valid_digest)).ok_or_else(|| {
            ReadFailure::permanent("it is not an artifact with layers, but perhaps an index of images")
                .with_hint("Push the channel and its manifests with `oras push`")
        })?;
        let mut artifact =
            Self { digest, files: HashMap::new(), folders: Vec::new(), room: Mutex::new(MAX_UNPACKED_BYTES) };
        for layer in manifest.layers {
            let annotation = |name| layer.annotations.as_ref()?.get(name).map(String::as_str);
            match (annotation(TITLE).map(normalised), annotation(UNPACK)) {
                (Some(name), Some("true")) => artifact.folders.push((name, layer, OnceCell::new())),
                (Some(name), _) => _ = artifact.files.insert(name, layer),
                // As `flux push artifact` stores a folder.
                (None, _) if layer.media_type.ends_with("gzip") => {
                    artifact.folders.push((String::new(), layer, OnceCell::new()))
                }
                (None, _) => {}
            }
        }
        Ok(artifact)
    }

    /// `path` must be [`normalised`].
    pub async fn file(&self, repository: &Repository, path: &str) -> Result<Bytes, ReadFailure> {
        if let Some(layer) = self.files.get(path) {
            return blob(repository, layer).await;
        }
        let may_hold =
            |name: &str| name.is_empty() || path.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        for (_, layer, folder) in self.folders.iter().rev().filter(|(name, ..)| may_hold(name)) {
            if let Some(contents) = folder.get_or_try_init(|| self.unpack(repository, layer)).await?.get(path)? {
                return Ok(contents);
            }
        }
        let why =
            if path.is_empty() { "it names no file after the tag or digest" } else { "the artifact has no such file" };
        Err(ReadFailure::missing(why).with_hint(format!("It holds {}", self.summary())))
    }

    async fn unpack(&self, repository: &Repository, layer: &Layer) -> Result<Folder, ReadFailure> {
        let archive = blob(repository, layer).await?;
        let mut room = self.room.lock().await;
        let mut left = *room;
        let unpacked = tokio::task::spawn_blocking(move || Folder::unpack(&archive, &mut left).map(|it| (it, left)));
        let (folder, left) = unpacked.await.map_err(std::io::Error::from)??;
        *room = left;
        Ok(folder)
    }

    fn summary(&self) -> String {
        let folders = self.folders.iter().map(|(name, ..)| format!("{}/", if name.is_empty() { "." } else { name }));
        let mut names: Vec<_> = self.files.keys().cloned().chain(folders).collect();
        names.sort();
        if names.is_empty() { "no named file".into() } else { listed(names, 10) }
    }
}

async fn blob(repository: &Repository, layer: &Layer) -> Result<Bytes, ReadFailure> {
    check_size(layer.size.try_into().unwrap_or(usize::MAX), MAX_FILE_BYTES)?;
    let contents =
        repository.request(Method::GET, &format!("blobs/{}", layer.digest), MAX_FILE_BYTES).await?.into_body();
    checked_digest(&contents, Some(&layer.digest))?;
    Ok(contents)
}

fn checked_digest(contents: &[u8], expected: Option<&str>) -> Result<String, ReadFailure> {
    let digest = format!("sha256:{}", sha256(contents));
    match expected {
        Some(expected) if expected != digest => {
            Err(ReadFailure::transient(format!("what the registry sent for {expected} has the digest {digest}")))
        }
        _ => Ok(digest),
    }
}
