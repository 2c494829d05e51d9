//! What the steps of one call share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::channel::{Addon, Record};
use crate::cluster::{Api, Cache, Call, Discovery, Failure, HOME, Write};
use crate::error::{Error, ErrorKind};
use crate::health::Platform;
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Object;
use crate::ownership::BOOKKEEPER;
use crate::policy::Policy;
use crate::report::Event;
use crate::source::Sources;
use crate::state::{AddonId, AddonState, Journal, Release, Revisions, policy, records};
use crate::text::printable;

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// A context can read, make dry runs and warn, and remembers what it has read. It cannot write.
pub(crate) struct Context {
    pub api: Api,
    pub discovery: Discovery,
    pub sources: Sources,
    observer: Observer,
    version: OnceCell<semver::Version>,
    user: Arc<OnceCell<Option<String>>>,
    revisions: Mutex<Arc<OnceCell<Listed>>>,
    policy: OnceCell<Result<Policy, Error>>,
    unsaved: Arc<Mutex<HashMap<AddonId, Journal>>>,
    /// In the order in which they came, and as a set.
    warnings: Arc<Mutex<(Vec<String>, HashSet<String>)>>,
    /// What other addons declare. Each wave of a pass asks for all of them again.
    pub installed: Cache<AddonState, Result<Arc<Declared>, Error>>,
    pub offered: Cache<(String, Record), Result<Arc<Declared>, Error>>,
    /// The addons of the channels that records name, by URL.
    pub recorded_channels: Cache<String, Result<Option<Offered>, Error>>,
    /// The server's OpenAPI documents, by path.
    pub schemas: Cache<String, Result<Arc<Value>, Failure>>,
    /// The Services of webhooks, and the platform of each Node. Many diagnoses ask for the same.
    pub backends: Cache<ObjectRef, Result<Arc<Backend>, Failure>>,
    pub platforms: Cache<(), Arc<HashMap<String, Platform>>>,
}

#[derive(Default)]
pub(crate) struct Backend {
    pub service: Option<Value>,
    /// Whether it has a ready endpoint.
    pub is_ready: bool,
}

/// An addon's objects, by name.
#[derive(Default)]
pub(crate) struct Declared {
    /// All that it has. In an unfinished upgrade, that is those of both releases.
    pub in_use: Vec<ObjectRef>,
    /// The manifests that they should match, if the release is known.
    pub manifests: Option<HashMap<ObjectKey, Object>>,
    /// Why its release is unknown for now, but may be known later.
    pub unread: Option<Error>,
}

type Offered = Arc<[Addon]>;
type Listed = Result<Arc<Revisions>, Failure>;

impl Context {
    pub fn new(api: Api, sources: Sources, observer: Observer) -> Self {
        Self {
            api,
            sources,
            observer,
            discovery: Default::default(),
            version: Default::default(),
            user: Default::default(),
            revisions: Default::default(),
            policy: Default::default(),
            unsaved: Default::default(),
            warnings: Default::default(),
            installed: Default::default(),
            offered: Default::default(),
            recorded_channels: Default::default(),
            schemas: Default::default(),
            backends: Default::default(),
            platforms: Default::default(),
        }
    }

    /// Uses `draft` in place of the stored policy.
    pub fn with_policy(self, draft: Policy) -> Self {
        Self { policy: OnceCell::from(Ok(draft)), ..self }
    }

    /// The policy, as it was when first asked for. `home` has the annotations of `kube-system`, if they are at hand.
    pub async fn policy(&self, home: Option<&BTreeMap<String, String>>) -> Result<Policy, Error> {
        let read = async || match home {
            Some(home) => policy::load(&self.api, home).await,
            None => policy::load(&self.api, &records::annotations(&self.api, HOME).await?).await,
        };
        Box::pin(self.policy.get_or_init(read)).await.clone()
    }

    /// A context for the same call that has forgotten whatever another node may have changed.
    pub fn renewed(&self, api: Api) -> Self {
        Self {
            version: self.version.clone(),
            user: self.user.clone(),
            unsaved: self.unsaved.clone(),
            warnings: self.warnings.clone(),
            ..Self::new(api, self.sources.clone(), self.observer.clone())
        }
    }

    /// The journals that the cluster would not store, and that only this call knows.
    pub fn unsaved(&self) -> MutexGuard<'_, HashMap<AddonId, Journal>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The name by which the API server knows us. It can tell that from Kubernetes 1.28 on.
    pub async fn user(&self) -> Option<&str> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let call = Write::create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review, BOOKKEEPER).dry_run();
        let ask =
            async || Some(self.api.object(call).await.ok()?["status"]["userInfo"]["username"].as_str()?.to_owned());
        self.user.get_or_init(ask).await.as_deref()
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    /// Adds a warning to the report, once.
    pub fn warn(&self, warning: impl AsRef<str>) {
        let warning = printable(warning.as_ref()).into_owned();
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.1.insert(warning.clone()) {
            warnings.0.push(warning);
        }
    }

    /// Our own, and then the API server's.
    pub fn warnings(&self) -> Vec<String> {
        [self.warnings.lock().unwrap_or_else(PoisonError::into_inner).0.clone(), self.api.warnings()].concat()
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

    /// Fetches, verifies and parses the release that a channel's entry offers, without patches.
    pub async fn release(&self, addon: &Addon, verify_hash: bool) -> Result<Release, Error> {
        Ok(Release {
            objects: self.api.unless_cancelled(self.sources.manifest(addon, verify_hash)).await??,
            record: addon.record(),
            origin: addon.manifest.to_string(),
            prune: addon.prune.clone(),
            rolling_update: addon.rolling_update,
            ..Release::default()
        })
    }

    /// The stored revisions of every addon, as they were when first asked for.
    pub async fn revisions(&self) -> Listed {
        let cell = self.revisions.lock().unwrap_or_else(PoisonError::into_inner).clone();
        cell.get_or_init(async || Revisions::list(&self.api).await.map(Arc::new)).await.clone()
    }

    pub fn forget_revisions(&self) {
        *self.revisions.lock().unwrap_or_else(PoisonError::into_inner) = Arc::default();
    }
}
