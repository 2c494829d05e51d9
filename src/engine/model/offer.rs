//! What the channels offer, beside what the cluster has recorded.

use std::collections::HashSet;

use super::options::ApplyOptions;
use crate::channel::{Addon, Record, canonical};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::policy::{AddonPolicy, Drift};
use crate::state::{AddonState, Signer};

/// Everything that the given channels offer to this cluster.
#[derive(Default)]
pub(crate) struct Survey {
    pub offers: Vec<Offer>,
    pub unread: Vec<Unread>,
    /// Addons with unfinished journals that were installed from these channels, but are no longer offered by them.
    pub unoffered: Vec<AddonState>,
    /// Installed addons of other channels, on which an offered one depends.
    pub dependencies: Vec<AddonState>,
    /// The names and UIDs of the Secrets that old journals left behind.
    pub stale_secrets: Vec<(String, String)>,
    /// The channels that were read and have no mistake, in canonical form.
    pub sound: HashSet<String>,
    /// The names in the channels' entries for other versions of Kubernetes.
    pub out_of_range: HashSet<String>,
}

/// A channel that could not be read.
pub(crate) struct Unread {
    /// In canonical form.
    pub url: String,
    pub error: Error,
}

impl Survey {
    /// Why some channels could not be read.
    pub fn errors(&self) -> Vec<Error> {
        self.unread.iter().map(|unread| unread.error.clone()).collect()
    }

    pub fn is_unread(&self, url: &str) -> bool {
        self.unread.iter().any(|unread| unread.url == url)
    }

    /// Whether the addon came from one of these channels, and none of them lists it any more.
    pub fn has_dropped(&self, addon: &AddonState) -> bool {
        let name = &addon.id.name;
        self.unread.is_empty()
            && addon.record.as_ref().and_then(Record::origin).is_some_and(|origin| self.sound.contains(&origin))
            && !self.out_of_range.contains(name)
            && self.offers.iter().all(|offer| offer.addon.name != *name)
    }

    /// The addons that `dependsOn` can name.
    pub fn possible_dependencies(&self) -> impl Iterator<Item = &AddonState> {
        self.offers.iter().map(|offer| &offer.state).chain(&self.dependencies)
    }

    /// `index` runs over `offers` and then continues over `unoffered`.
    pub fn addon(&self, index: usize) -> &AddonState {
        match index.checked_sub(self.offers.len()) {
            None => &self.offers[index].state,
            Some(index) => &self.unoffered[index],
        }
    }

    pub fn addon_mut(&mut self, index: usize) -> &mut AddonState {
        match index.checked_sub(self.offers.len()) {
            None => &mut self.offers[index].state,
            Some(index) => &mut self.unoffered[index],
        }
    }
}

/// An addon that a channel offers.
pub(crate) struct Offer {
    pub addon: Addon,
    /// If the channel entry's namespace has changed, this is still the state in the old Namespace until a pass moves
    /// it.
    pub state: AddonState,
    /// What `needsPKI` asks for and the cluster lacks.
    pub missing_pki: Vec<ObjectRef>,
    /// The policy's rules for this addon, or why the policy cannot be read.
    pub policy: Result<AddonPolicy, Error>,
    /// What the addon would have to wait for, if it turns out to be due.
    pub delay: Option<Delay>,
    /// A dependency that is still rolling out, and has to finish first. Unlike `delay`, this may end during the pass.
    pub behind: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Delay {
    /// A maintenance window, with the Unix time at which it opens.
    Window(i64),
    Approval,
    /// A dependency that is itself delayed or still rolling out, by name.
    Dependency(String),
}

impl Offer {
    /// An offer under no policy.
    pub fn new(addon: Addon, state: AddonState) -> Self {
        Self { addon, state, missing_pki: Vec::new(), policy: Ok(AddonPolicy::default()), delay: None, behind: None }
    }

    /// The record that the offered release would get, including the digest of its patches. If the policy cannot be
    /// read, the patches are assumed to be unchanged.
    pub fn record(&self) -> Record {
        let recorded = || self.state.record.as_ref().map(|record| record.patches_digest.clone()).unwrap_or_default();
        let patches_digest = self.policy.as_ref().map_or_else(|_| recorded(), AddonPolicy::patches_digest);
        Record { patches_digest, ..self.addon.record() }
    }

    /// The error that blocks this addon if the policy cannot be read. A first install has no patches to lose yet,
    /// and a new cluster needs its network addon. So it is blocked only if the policy has keys.
    fn unreadable_policy(&self) -> Option<&Error> {
        let is_first_install = self.state.record.is_none() && self.state.journal.open.is_none();
        self.policy.as_ref().err().filter(|error| !is_first_install || error.kind() == ErrorKind::Signature)
    }

    /// Whether the addon came from another channel than the one that offers it now.
    pub fn changes_channel(&self) -> bool {
        canonical(self.state.channel()).zip(canonical(&self.addon.channel)).is_some_and(|(old, new)| old != new)
    }

    /// The error that keeps the offered release from being applied, if any.
    pub fn blocking_error(&self) -> Option<&Error> {
        self.addon.fault.as_ref().or(self.unreadable_policy())
    }

    /// Why nothing that the channel says of this addon can be believed, if the policy's key is the reason.
    pub fn unverified(&self) -> Option<&Error> {
        let has_key = self.policy.as_ref().map_or(true, |policy| policy.verify_key.is_some());
        self.blocking_error().filter(|error| has_key && error.kind() == ErrorKind::Signature)
    }

    /// What to do about drift: the stronger of what the policy and the caller ask for.
    pub fn drift(&self, options: &ApplyOptions) -> Drift {
        self.policy.as_ref().map_or(Drift::Ignore, |policy| policy.drift).max(options.drift)
    }

    /// The key that has verified the offer.
    pub fn signer(&self) -> Option<Signer> {
        self.addon.signed_by.clone().map(Signer::new)
    }

    pub fn has_moved(&self) -> bool {
        self.state.id.namespace != self.addon.namespace
    }
}
