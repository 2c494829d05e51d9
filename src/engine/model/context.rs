//! What the steps of one call share.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::channel::Addon;
use crate::cluster::{Api, Call, Discovery, Failure};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::report::Event;
use crate::source::Sources;
use crate::state::{Release, Revisions};
use crate::text::printable;

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// It can read, make dry runs and warn, and remembers what it has read. It cannot write.
pub(crate) struct Context {
    pub api: Api,
    pub discovery: Discovery,
    pub sources: Sources,
    observer: Observer,
    version: OnceCell<semver::Version>,
    revisions: OnceCell<Result<Arc<Revisions>, Failure>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Context {
    pub fn new(api: Api, sources: Sources, observer: Observer) -> Self {
        let (discovery, version, revisions, warnings) = Default::default();
        Self { api, discovery, sources, observer, version, revisions, warnings }
    }

    /// A context for the same call that has forgotten whatever another node may have changed.
    pub fn renewed(&self, api: Api) -> Self {
        let blank = Self::new(api, self.sources.clone(), self.observer.clone());
        Self { version: self.version.clone(), warnings: self.warnings.clone(), ..blank }
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    /// Adds a warning to the report, once.
    pub fn warn(&self, warning: impl AsRef<str>) {
        let warning = printable(warning.as_ref()).into_owned();
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The object as it is now, at any version that is served.
    pub async fn read(&self, object: &ObjectRef) -> Result<Option<Value>, Failure> {
        self.discovery.read(&self.api, object).await
    }

    pub async fn server_version(&self) -> Result<&semver::Version, Error> {
        let ask = async || {
            let reply = self.api.object(Call::get("/version")).await?;
            let text = reply["gitVersion"].as_str().unwrap_or_default();
            crate::channel::server_version(text).ok_or_else(|| {
                Error::new(ErrorKind::Config, format!("the server gives its version as {text:?}"))
                    .with_hint("Check that the kubeconfig names a Kubernetes API server")
            })
        };
        self.version.get_or_try_init(ask).await
    }

    /// Fetches, verifies and parses the release that a channel's entry offers.
    pub async fn release(&self, addon: &Addon, verify_hash: bool) -> Result<Release, Error> {
        Ok(Release {
            objects: self.api.unless_cancelled(self.sources.manifest(addon, verify_hash)).await??,
            record: addon.record(),
            origin: addon.manifest.to_string(),
            prune: addon.prune.clone(),
            rolling_update: addon.rolling_update,
        })
    }

    /// The stored revisions of every addon, as they were when first asked for.
    pub async fn revisions(&self) -> Result<Arc<Revisions>, Failure> {
        self.revisions.get_or_init(async || Revisions::list(&self.api).await.map(Arc::new)).await.clone()
    }
}
