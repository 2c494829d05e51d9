//! Finds a file among an artifact's layers. Whatever is downloaded is checked against its digest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;
use oci_spec::image::{ANNOTATION_TITLE, Descriptor, ImageManifest};
use tokio::sync::{Mutex, OnceCell};

use super::folder::Folder;
use super::reference::Reference;
use super::registry::Repository;
use crate::channel::{normalised, sha256};
use crate::manifest::MAX_FILE_BYTES;
use crate::source::http::{Http, MAX_METADATA_BYTES, header};
use crate::source::reply::{Failure, Reply, check_size};
use crate::text::listed;

/// Marks a layer that oras made from a folder.
const UNPACK: &str = "io.deis.oras.content.unpack";

/// Long enough for one pass to download a folder once, and short enough for an idle service to let go of it.
const KEPT_FOR: Duration = Duration::from_secs(30);

pub(in crate::source) struct Oci {
    http: Http,
    repositories: Mutex<HashMap<(String, String), Arc<Repository>>>,
    artifacts: Recent<Artifact>,
    folders: Recent<Folder>,
}

impl Oci {
    pub fn new() -> Result<Self, Failure> {
        let (repositories, artifacts, folders) = Default::default();
        Ok(Self { http: Http::from_environment()?, repositories, artifacts, folders })
    }

    /// The ETag of a file is the digest of its artifact.
    pub async fn get(&self, reference: &str, file: &str, etag: Option<&str>) -> Result<Reply, Failure> {
        let reference = Reference::parse(reference)?;
        let repository = self.repository(&reference).await;
        self.artifacts.forget_old().await;
        self.folders.forget_old().await;
        if etag.is_some() && current_digest(&repository, &reference).await.as_deref() == etag {
            return Ok(Reply::Unchanged);
        }
        let download = Artifact::download(&repository, &reference);
        let artifact = match reference.digest() {
            Some(digest) => self.artifacts.get(digest, download).await?,
            None => {
                let artifact = download.await?;
                self.artifacts.get(&artifact.digest.clone(), async { Ok(artifact) }).await?
            }
        };
        let contents = self.file(&repository, &artifact, &normalised(file)).await?;
        Ok(Reply::File { contents, etag: Some(artifact.digest.clone()) })
    }

    async fn repository(&self, Reference { registry, repository, .. }: &Reference) -> Arc<Repository> {
        let new = || Arc::new(Repository::new(self.http.clone(), registry, repository));
        self.repositories.lock().await.entry((registry.clone(), repository.clone())).or_insert_with(new).clone()
    }

    async fn file(&self, repository: &Repository, artifact: &Artifact, path: &str) -> Result<Bytes, Failure> {
        if let Some(layer) = artifact.files.get(path) {
            return blob(repository, layer).await;
        }
        let may_hold =
            |name: &str| name.is_empty() || path.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        for (_, layer) in artifact.folders.iter().rev().filter(|(name, _)| may_hold(name)) {
            let unpack = async {
                let archive = blob(repository, layer).await?;
                tokio::task::spawn_blocking(move || Folder::unpack(&archive)).await.map_err(std::io::Error::from)?
            };
            if let Some(contents) = self.folders.get(layer.digest().as_ref(), unpack).await?.get(path)? {
                return Ok(contents);
            }
        }
        let why =
            if path.is_empty() { "it names no file after the tag or digest" } else { "the artifact has no such file" };
        Err(Failure::missing(why).with_hint(format!("It holds {}", artifact.summary())))
    }
}

/// Asks with HEAD, which registries do not count against their limit of pulls. If that fails, the download says why.
async fn current_digest(repository: &Repository, reference: &Reference) -> Option<String> {
    if let Some(digest) = reference.digest() {
        return Some(digest.into());
    }
    let response = repository.request(Method::HEAD, &format!("manifests/{}", reference.version), 0).await.ok()?;
    header(&response, "docker-content-digest").map(String::from)
}

async fn blob(repository: &Repository, layer: &Descriptor) -> Result<Bytes, Failure> {
    check_size(layer.size().try_into().unwrap_or(usize::MAX), MAX_FILE_BYTES)?;
    let contents =
        repository.request(Method::GET, &format!("blobs/{}", layer.digest()), MAX_FILE_BYTES).await?.into_body();
    checked_digest(&contents, Some(layer.digest().as_ref())).map(|_| contents)
}

fn checked_digest(contents: &[u8], expected: Option<&str>) -> Result<String, Failure> {
    let digest = format!("sha256:{}", sha256(contents));
    match expected {
        Some(expected) if expected != digest => {
            Err(Failure::passing(format!("what the registry sent for {expected} has the digest {digest}")))
        }
        _ => Ok(digest),
    }
}

/// The layers of a manifest, by their names.
struct Artifact {
    digest: String,
    files: HashMap<String, Descriptor>,
    /// The paths in an archive begin with its name, which may be empty.
    folders: Vec<(String, Descriptor)>,
}

impl Artifact {
    async fn download(repository: &Repository, reference: &Reference) -> Result<Self, Failure> {
        let path = format!("manifests/{}", reference.version);
        let body = repository.request(Method::GET, &path, MAX_METADATA_BYTES).await?.into_body();
        let digest = checked_digest(&body, reference.digest())?;
        let manifest: ImageManifest = serde_json::from_slice(&body).map_err(|_| {
            Failure::lasting("it is not an artifact with layers, but perhaps an index of images")
                .with_hint("Push the channel and its manifests with `oras push`")
        })?;
        let mut artifact = Self { digest, files: HashMap::new(), folders: Vec::new() };
        for layer in manifest.layers() {
            let annotation = |name| layer.annotations().as_ref()?.get(name).map(String::as_str);
            match (annotation(ANNOTATION_TITLE).map(normalised), annotation(UNPACK)) {
                (Some(name), Some("true")) => artifact.folders.push((name, layer.clone())),
                (Some(name), _) => _ = artifact.files.insert(name, layer.clone()),
                // As `flux push artifact` stores a folder.
                (None, _) if layer.media_type().as_ref().ends_with("gzip") => {
                    artifact.folders.push((String::new(), layer.clone()))
                }
                (None, _) => {}
            }
        }
        Ok(artifact)
    }

    fn summary(&self) -> String {
        let folders = self.folders.iter().map(|(name, _)| format!("{}/", if name.is_empty() { "." } else { name }));
        let mut names: Vec<_> = self.files.keys().cloned().chain(folders).collect();
        names.sort();
        if names.is_empty() { "no named file".into() } else { listed(names, 10) }
    }
}

type Slot<T> = Arc<OnceCell<Arc<T>>>;

/// What was lately downloaded, by its digest.
struct Recent<T>(Mutex<HashMap<String, (Instant, Slot<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    async fn get(&self, digest: &str, download: impl Future<Output = Result<T, Failure>>) -> Result<Arc<T>, Failure> {
        let slot = {
            let mut slots = self.0.lock().await;
            let (used, slot) = slots.entry(digest.into()).or_insert_with(|| (Instant::now(), Slot::default()));
            *used = Instant::now();
            slot.clone()
        };
        slot.get_or_try_init(async || download.await.map(Arc::new)).await.cloned()
    }

    async fn forget_old(&self) {
        self.0.lock().await.retain(|_, (used, _)| used.elapsed() < KEPT_FOR);
    }
}
