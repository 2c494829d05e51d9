//! What a caller can ask of a pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use crate::channel::Record;
use crate::error::Error;
use crate::policy::Drift;
use crate::source::Channel;

/// Enough requests to keep an API server busy across a slow link, and few enough to leave room for its other clients.
pub(crate) const DEFAULT_CONCURRENCY: usize = 16;
pub(crate) const MAX_CONCURRENCY: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// How to apply, plan or compare channels. The defaults are those of `channels apply channel`.
///
/// ```
/// use std::time::Duration;
///
/// let options = addon_channels::ApplyOptions::new().wait(Duration::from_secs(300)).rollback_on_failure(true);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ApplyOptions {
    pub(crate) only: Vec<String>,
    pub(crate) reapply: bool,
    /// In a loop, the addons for which an earlier pass has carried `reapply` out.
    pub(crate) reapplied: BTreeSet<String>,
    pub(crate) recreate: bool,
    pub(crate) verify_hashes: bool,
    pub(crate) take_over: bool,
    pub(crate) wait: Option<Duration>,
    pub(crate) settle: Duration,
    /// In a loop, the longest that one pass waits for health. The next pass continues the wait, so that other addons
    /// get their turn in between.
    pub(crate) longest_wait: Option<Duration>,
    pub(crate) rollback_on_failure: bool,
    pub(crate) allow_partial: bool,
    pub(crate) concurrency: usize,
    pub(crate) drift: Drift,
    pub(crate) node: Option<(String, BTreeMap<String, String>)>,
    /// Failed releases that this pass must not retry, by addon name. Each is reported as failed with its stored error.
    pub(crate) backing_off: BTreeMap<String, (Record, Error)>,
}

impl Default for ApplyOptions {
    fn default() -> Self {
        Self {
            only: Vec::new(),
            reapply: false,
            reapplied: BTreeSet::new(),
            recreate: false,
            verify_hashes: true,
            take_over: false,
            wait: None,
            longest_wait: None,
            settle: Duration::from_secs(10),
            rollback_on_failure: false,
            allow_partial: false,
            concurrency: DEFAULT_CONCURRENCY,
            drift: Drift::Ignore,
            node: None,
            backing_off: BTreeMap::new(),
        }
    }
}

impl ApplyOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the call to this addon. Call it again to add another.
    pub fn addon(mut self, name: impl Into<String>) -> Self {
        self.only.push(name.into());
        self
    }

    pub(crate) fn chooses(&self, addon: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == addon)
    }

    /// Also applies addons that are up to date, and releases that were rolled back. Held addons stay held.
    pub fn reapply(mut self, reapply: bool) -> Self {
        self.reapply = reapply;
        self
    }

    pub(crate) fn reapplies(&self, addon: &str) -> bool {
        self.reapply && !self.reapplied.contains(addon)
    }

    /// Allows deleting and recreating an object whose immutable field changes, unless it may hold data.
    pub fn recreate(mut self, recreate: bool) -> Self {
        self.recreate = recreate;
        self
    }

    /// Whether a manifest must match its `manifestHash`, if that is a SHA-256 (64 hex digits). On by default.
    pub fn verify_hashes(mut self, verify: bool) -> Self {
        self.verify_hashes = verify;
        self
    }

    /// Replaces an addon that came from another channel, even if that channel still lists it and the two look like
    /// different addons, or like those of different clusters.
    pub fn take_over(mut self, take_over: bool) -> Self {
        self.take_over = take_over;
        self
    }

    /// Records a release as installed only once it is healthy. The addon fails if that takes longer than `timeout`.
    pub fn wait(mut self, timeout: Duration) -> Self {
        self.wait = Some(timeout);
        self
    }

    /// How long a new pod without a readiness probe must stay ready to count as healthy; 10 s by default. A pod that
    /// has restarted needs twice that.
    pub fn settle(mut self, time: Duration) -> Self {
        self.settle = time;
        self
    }

    /// If the API server rejects some of an addon's objects, applies the others anyway. The addon still fails: nothing
    /// is pruned or rolled back, and the release is not recorded as installed.
    pub fn allow_partial(mut self, allow: bool) -> Self {
        self.allow_partial = allow;
        self
    }

    /// Rolls back to the installed revision if an upgrade does not become healthy, or the API server rejects it
    /// part-way. It implies a [`wait`](Self::wait), of five minutes unless another is given.
    pub fn rollback_on_failure(mut self, rollback: bool) -> Self {
        self.rollback_on_failure = rollback;
        self
    }

    /// How long the caller waits for health, if at all.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.wait.or(self.rollback_on_failure.then_some(DEFAULT_TIMEOUT))
    }

    /// The maximum number of concurrent API requests, from 1 to 1,024; 16 by default.
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.concurrency = requests.clamp(1, MAX_CONCURRENCY);
        self
    }

    /// What to do about an addon whose installed objects were edited or deleted. By default, only what the cluster's
    /// policy asks.
    pub fn drift(mut self, drift: Drift) -> Self {
        self.drift = drift;
        self
    }

    /// Adds kOps' control-plane labels and `labels` to the Node `name` before applying.
    pub fn label_node(mut self, name: impl Into<String>, labels: impl IntoIterator<Item = (String, String)>) -> Self {
        self.node = Some((name.into(), labels.into_iter().collect()));
        self
    }
}

/// How to roll an addon back.
///
/// ```
/// let only_show = addon_channels::RollbackOptions::new().dry_run(true);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RollbackOptions {
    pub(crate) dry_run: bool,
    pub(crate) to: Option<u64>,
    pub(crate) apply: ApplyOptions,
}

impl RollbackOptions {
    /// The defaults: roll back, without waiting.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Rolls back to this revision from [`Engine::history`](crate::Engine::history), instead of the previous one.
    pub fn to(mut self, revision: u64) -> Self {
        self.to = Some(revision);
        self
    }

    /// As [`ApplyOptions::settle`].
    pub fn settle(mut self, time: Duration) -> Self {
        self.apply.settle = time;
        self
    }

    /// As [`ApplyOptions::recreate`].
    pub fn recreate(mut self, recreate: bool) -> Self {
        self.apply.recreate = recreate;
        self
    }

    /// Fails unless the revision is healthy within `timeout`. It stays recorded as installed either way.
    pub fn wait(mut self, timeout: Duration) -> Self {
        self.apply.wait = Some(timeout);
        self
    }
}

/// How to remove an addon.
///
/// ```
/// let only_show = addon_channels::RemoveOptions::new().dry_run(true);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RemoveOptions {
    pub(crate) dry_run: bool,
    pub(crate) keep_objects: bool,
}

impl RemoveOptions {
    /// The defaults: remove it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only forgets the addon, so that another tool can take its objects over.
    pub fn keep_objects(mut self, keep: bool) -> Self {
        self.keep_objects = keep;
        self
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

/// How to restart an addon.
///
/// ```
/// let one_node = addon_channels::RestartOptions::new().node("worker-3");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RestartOptions {
    pub(crate) node: Option<String>,
    pub(crate) wait: bool,
    pub(crate) dry_run: bool,
    pub(crate) timeout: Duration,
}

impl Default for RestartOptions {
    fn default() -> Self {
        Self { node: None, wait: false, dry_run: false, timeout: Duration::from_secs(300) }
    }
}

impl RestartOptions {
    /// The defaults: every pod, with five minutes for each.
    pub fn new() -> Self {
        Self::default()
    }

    /// Deletes only the pods on this Node, and by default does not wait for their replacements.
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// Waits for each replacement pod even if a Node is named. Without a Node, a restart always waits.
    pub fn wait(mut self, wait: bool) -> Self {
        self.wait = wait;
        self
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// How long each pod's replacement may take to be ready.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// Which addons to report the status of.
///
/// ```
/// let options = addon_channels::StatusOptions::new().addon("coredns.addons.k8s.io");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StatusOptions {
    pub(crate) only: Vec<String>,
}

impl StatusOptions {
    /// The default: every addon.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this addon, as `NAME` or `NAMESPACE/NAME`. Call it again for more. An unknown name is an error.
    pub fn addon(mut self, name: impl Into<String>) -> Self {
        self.only.push(name.into());
        self
    }
}

/// Why and for how long updates to addons are paused.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HoldOptions {
    pub(crate) reason: Option<String>,
    pub(crate) until: Option<SystemTime>,
}

impl HoldOptions {
    /// The defaults: no reason and no end.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `status` shows as the reason, of at most 500 bytes.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    /// Ends the hold at this time, by the API server's clock.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }
}

/// How to approve a release.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ApproveOptions {
    pub(crate) dry_run: bool,
    pub(crate) channel: Option<Channel>,
    pub(crate) release: Option<String>,
}

impl ApproveOptions {
    /// The defaults: approve it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Fails unless the release on offer has this `manifestHash`, or a SHA-256 that starts with it. A release without a
    /// hash is named by its `id`.
    pub fn release(mut self, hash: impl Into<String>) -> Self {
        self.release = Some(hash.into());
        self
    }

    /// Reads the offered release from `channel`, in place of the one that the addon's record names.
    pub fn channel(mut self, channel: Channel) -> Self {
        self.channel = Some(channel);
        self
    }
}

/// How to store a policy.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PolicyOptions {
    pub(crate) dry_run: bool,
}

impl PolicyOptions {
    /// The defaults: store it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}
