//! Everything that is done to addons. Each folder imports only from those before it:
//!
//! | Folder | Job |
//! | --- | --- |
//! | `model` | The types that a pass hands from step to step |
//! | `rules` | The decisions about objects, as pure functions |
//! | `machine` | The decisions about addons: where each stands, and what comes next |
//! | `survey` | From channels and the cluster's state to offers, releases and inventories |
//! | `object` | Planning and writing one object, with its repair |
//! | `prune` | Deleting |
//! | `observe` | Health, diagnoses and diffs, which only read |
//! | `target` | From a step to its release and prune rules |
//! | `plan` | From those to a change set |
//! | `execute` | From a change set to its outcome |
//! | `driver` | The loop, and the log from which the report is made |
//! | `verbs` | The public methods of [`Engine`] |

mod driver;
mod execute;
mod machine;
mod model;
mod object;
mod observe;
mod plan;
mod prune;
mod rules;
mod survey;
mod target;
mod verbs;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

#[cfg(feature = "cli")]
pub(crate) use self::model::MAX_CONCURRENCY;
pub use self::model::{
    ApplyOptions, ApproveOptions, HoldOptions, PolicyOptions, RemoveOptions, RestartOptions, RollbackOptions,
    StatusOptions,
};
use self::model::{Context, Observer};
pub use self::verbs::{CompareOptions, Installed, compare};
use crate::cluster::{Api, Kubeconfig};
use crate::error::Error;
use crate::report::Event;
use crate::source::{Source, Sources, VerifyKey};

/// Applies channels to one cluster. It needs a Tokio runtime, never prints, and is cheap to clone.
///
/// ```no_run
/// use addon_channels::{ApplyOptions, Channel, Engine, Kubeconfig};
///
/// # async fn example() -> Result<(), addon_channels::Error> {
/// let engine = Engine::connect(&Kubeconfig::new()).await?;
/// let channel = Channel::url("s3://state/cluster/addons/bootstrap-channel.yaml");
/// let report = engine.apply(&[channel], &ApplyOptions::new()).await.into_result()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine {
    client: kube::Client,
    /// Its context and server, if it comes from a kubeconfig.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command prints it"))]
    pub(crate) cluster: String,
    pub(crate) sources: Sources,
    observer: Observer,
    pub(crate) cancel: CancellationToken,
}

impl Engine {
    /// Uses the caller's own client. The engine retries by itself, so turn off [`kube::Config::default_retry`].
    ///
    /// ```
    /// # fn example(client: kube::Client) {
    /// let engine = addon_channels::Engine::new(client);
    /// # }
    /// ```
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            cluster: String::new(),
            sources: Sources::default(),
            observer: Arc::new(|_| ()),
            cancel: CancellationToken::new(),
        }
    }

    /// Reads a kubeconfig and the credentials that it names. Nothing is sent to the cluster yet.
    pub async fn connect(kubeconfig: &Kubeconfig) -> Result<Self, Error> {
        let (client, cluster) = kubeconfig.client().await?;
        Ok(Self { cluster, ..Self::new(client) })
    }

    /// Reads locations of `scheme` through `source`, in place of any built-in reader. See [`Source`].
    #[must_use]
    pub fn with_source(self, scheme: &str, source: impl Source) -> Self {
        Self { sources: self.sources.with(scheme, source), ..self }
    }

    /// Refuses every channel that `key` has not signed. A channel with [a key of its own](crate::Channel::verify_key)
    /// is checked with that instead. The check also covers the channel that an installed addon came from, which some
    /// calls read to find the addon's objects.
    #[must_use]
    pub fn verify_key(mut self, key: VerifyKey) -> Self {
        self.sources.verify_key = Some(key);
        self
    }

    /// The cluster keeps the key that verified an addon's release, and a call without a key verifies the next release
    /// with that one. This accepts an unsigned release instead, and forgets the key. It does not affect a key that is
    /// given.
    #[must_use]
    pub fn allow_unsigned(mut self, allow: bool) -> Self {
        self.sources.allows_unsigned = allow;
        self
    }

    /// Calls `observer` at each step of the work. It runs inside the pass, so it should return quickly.
    ///
    /// ```
    /// # fn example(engine: addon_channels::Engine) {
    /// let engine = engine.on_event(|event| println!("{event:?}"));
    /// # }
    /// ```
    #[must_use]
    pub fn on_event(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// Cancels all current and future calls of this engine and its clones. Each call finishes its writes in flight,
    /// releases the lock (the Lease `kube-system/channels`) and returns its report.
    ///
    /// Dropping a call's future is safe too, but others then have to wait 15 s for the lock to expire.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine, shutdown: impl Future + Send + 'static) {
    /// let handle = engine.clone();
    /// tokio::spawn(async move {
    ///     shutdown.await;
    ///     handle.cancel();
    /// });
    /// # }
    /// ```
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// A clone whose [`cancel`](Self::cancel) ends only its own calls. Cancelling this engine ends those too.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { cancel: self.cancel.child_token(), ..self.clone() }
    }

    pub(crate) fn api(&self, concurrency: usize) -> Api {
        Api::new(self.client.clone(), concurrency, self.cancel.clone())
    }

    fn context(&self, concurrency: usize) -> Context {
        Context::new(self.api(concurrency), self.sources.clone(), self.observer.clone())
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never called: it fails to compile if one of these futures is not `Send`.
    #[expect(dead_code)]
    fn futures_are_send(engine: &Engine) -> impl Send {
        async move {
            let options = ApplyOptions::new();
            _ = (engine.apply(&[], &options).await, engine.plan(&[], &options).await, engine.diff(&[], &options).await);
            _ = (engine.rollback("", &RollbackOptions::new()).await, engine.remove("", &RemoveOptions::new()).await);
            _ = (engine.installed().await, engine.hold("").await, Engine::connect(&Kubeconfig::new()).await);
            let policy = crate::Policy::default();
            _ = (engine.policy().await, engine.set_policy(&policy, &PolicyOptions::new()).await);
            _ = (engine.approve("", &ApproveOptions::new()).await, engine.hold_all(&HoldOptions::new()).await);
            _ = (engine.approve_all(&ApproveOptions::new()).await, compare(&[], &[], &CompareOptions::new()).await);
            _ = (engine.wait_for_server(Default::default()).await, crate::check_build("".as_ref()).await);
            _ = (engine.history("").await, engine.status(&[]).await, engine.restart("", &RestartOptions::new()).await);
        }
    }
}
