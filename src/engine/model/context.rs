//! What the steps of one call share.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::OnceCell;

use crate::channel::Addon;
use crate::cluster::{Api, Call, Discovery, Failure, Lock};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::manifest::Object;
use crate::report::{AddonReport, Event, Report};
use crate::state::revisions::Revisions;
use crate::text::printable;

pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub api: Api,
    pub discovery: Discovery,
    version: OnceCell<semver::Version>,
    revisions: OnceCell<Result<Arc<Revisions>, Failure>>,
    warnings: Mutex<Vec<String>>,
}

impl Engine {
    pub(crate) fn api(&self, concurrency: usize) -> Api {
        Api::new(self.client.clone(), concurrency, self.cancel.clone())
    }

    pub(crate) fn context(&self, concurrency: usize) -> Context<'_> {
        let (api, discovery) = (self.api(concurrency), Discovery::default());
        Context {
            engine: self,
            api,
            discovery,
            version: OnceCell::new(),
            revisions: OnceCell::new(),
            warnings: Mutex::default(),
        }
    }
}

impl Context<'_> {
    pub fn emit(&self, event: Event<'_>) {
        (self.engine.observer)(event);
    }

    /// Adds a warning to the report, once.
    pub fn warn(&self, warning: impl AsRef<str>) {
        let warning = printable(warning.as_ref()).into_owned();
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// The report of a call on one addon.
    pub fn into_report(self, outcome: Result<AddonReport, Error>) -> Report {
        let (addons, errors) =
            outcome.map_or_else(|error| (Vec::new(), vec![error]), |addon| (vec![addon], Vec::new()));
        Report { addons, errors, warnings: self.into_warnings() }
    }

    /// A dry run needs no lock.
    pub async fn lock_unless(&mut self, dry_run: bool) -> Result<Lock, Error> {
        if dry_run { Ok(Lock::Unneeded) } else { self.lock().await }
    }

    /// Waits for the cluster-wide lock. From then on, requests are sent only while it is held.
    pub async fn lock(&mut self) -> Result<Lock, Error> {
        let lock = Lock::acquire(&self.api, |holder| self.emit(Event::WaitingForLock { holder })).await?;
        if let Some(reason) = lock.unavailable() {
            self.warn(format!("going on without the lock, so other nodes may apply at the same time: {reason}"));
        }
        self.api = lock.fence(&self.api);
        // The last holder may have changed both.
        (self.discovery, self.revisions) = Default::default();
        Ok(lock)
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

    /// Fetches, verifies and parses an addon's manifest.
    pub async fn manifest(&self, addon: &Addon, verify_hash: bool) -> Result<Vec<Object>, Error> {
        self.api.unless_cancelled(self.engine.sources.manifest(addon, verify_hash)).await?
    }

    /// The stored revisions of every addon, as they were when first asked for.
    pub async fn revisions(&self) -> Result<Arc<Revisions>, Failure> {
        self.revisions.get_or_init(async || Revisions::list(&self.api).await.map(Arc::new)).await.clone()
    }
}
