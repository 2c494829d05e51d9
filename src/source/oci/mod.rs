//! Files in an OCI registry, as `oras push` stores them.
//!
//! We send the requests ourselves because `oci-client` has its own HTTP client, which has no size limit on replies and
//! cannot use our proxy rules.

mod artifact;
mod docker;
mod folder;
mod reference;
mod registry;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use tokio::sync::Mutex;

use self::artifact::Artifact;
use self::reference::Reference;
use self::registry::Repository;
use crate::channel::normalised;
use crate::source::http::{Http, header};
use crate::source::reply::{ReadFailure, StoreReply};

/// How long an unused artifact is cached: long enough that a pass downloads a folder only once, and short enough that
/// an idle service frees the memory.
const KEPT_FOR: Duration = Duration::from_secs(30);

pub(super) struct Oci {
    http: Http,
    repositories: Mutex<HashMap<(String, String), Arc<Repository>>>,
    /// Recently read artifacts by digest, each with the time of its last use.
    artifacts: Mutex<HashMap<String, (Instant, Arc<Artifact>)>>,
}

impl Oci {
    pub fn new() -> Result<Self, ReadFailure> {
        Ok(Self { http: Http::from_environment()?, repositories: Mutex::default(), artifacts: Mutex::default() })
    }

    /// The ETag of a file is the digest of its artifact.
    pub async fn get(&self, reference: &str, file: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        let reference = Reference::parse(reference)?;
        let repository = self.repository(&reference).await;
        self.artifacts.lock().await.retain(|_, (used, _)| used.elapsed() < KEPT_FOR);
        if etag.is_some() && current_digest(&repository, &reference).await.as_deref() == etag {
            return Ok(StoreReply::Unchanged);
        }
        let artifact = self.artifact(&repository, &reference).await?;
        let contents = artifact.file(&repository, &normalised(file)).await?;
        Ok(StoreReply::File { contents, etag: Some(artifact.digest.clone()) })
    }

    async fn repository(&self, Reference { registry, repository, .. }: &Reference) -> Arc<Repository> {
        let new = || Arc::new(Repository::new(self.http.clone(), registry, repository));
        self.repositories.lock().await.entry((registry.clone(), repository.clone())).or_insert_with(new).clone()
    }

    async fn artifact(&self, repository: &Repository, reference: &Reference) -> Result<Arc<Artifact>, ReadFailure> {
        let known = self.artifacts.lock().await.get(&reference.version).map(|(_, artifact)| artifact.clone());
        let artifact = match known {
            Some(artifact) => artifact,
            None => Arc::new(Artifact::download(repository, reference).await?),
        };
        // Prefer a cached copy with the same digest, since its folders are already unpacked.
        let mut artifacts = self.artifacts.lock().await;
        let (used, kept) = artifacts.entry(artifact.digest.clone()).or_insert((Instant::now(), artifact));
        *used = Instant::now();
        Ok(kept.clone())
    }
}

/// Asks with HEAD, which does not count against a registry's pull limit. Errors are ignored, as the download that
/// follows reports them.
async fn current_digest(repository: &Repository, reference: &Reference) -> Option<String> {
    if let Some(digest) = reference.digest() {
        return Some(digest.into());
    }
    let response = repository.request(Method::HEAD, &format!("manifests/{}", reference.version), 0).await.ok()?;
    header(&response, "docker-content-digest").map(String::from)
}
