//! What the channels offer, beside what the cluster has recorded.

use crate::channel::{Addon, Record};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::policy::AddonPolicy;
use crate::state::AddonState;

/// All that some channels offer to this cluster.
#[derive(Default)]
pub(crate) struct Survey {
    pub offers: Vec<Offer>,
    /// Why some channels could not be read.
    pub unread: Vec<Error>,
    /// The channels whose files are empty. kOps takes those for channels without addons, but an upload may have failed.
    pub blank: Vec<String>,
    /// The addons that came from these channels and are not on offer, but whose journals are unfinished.
    pub unfinished: Vec<AddonState>,
    /// The names and UIDs of Secrets that are left of old journals.
    pub orphans: Vec<(String, String)>,
}

impl Survey {
    /// The offered addons count first, and then the unfinished ones.
    pub fn addon_mut(&mut self, index: usize) -> &mut AddonState {
        match index.checked_sub(self.offers.len()) {
            None => &mut self.offers[index].state,
            Some(index) => &mut self.unfinished[index],
        }
    }
}

/// An addon that a channel offers.
pub(crate) struct Offer {
    pub addon: Addon,
    /// After the entry's namespace has changed, this is in the old one until a pass moves it.
    pub state: AddonState,
    /// What `needsPKI` asks for and the cluster lacks.
    pub missing_pki: Vec<ObjectRef>,
    /// What the policy asks for it, or why that cannot be read.
    pub policy: Result<AddonPolicy, Error>,
    /// What its work would wait for, if it has any.
    pub delay: Option<Delay>,
    /// The dependency whose rollout it stands behind. Unlike a delay, this may end within the pass.
    pub behind: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Delay {
    /// With the time at which it opens.
    Window(i64),
    Approval,
    /// With the name of the addon that waits.
    Dependency(String),
}

impl Offer {
    /// An offer under no policy.
    pub fn new(addon: Addon, state: AddonState) -> Self {
        Self { addon, state, missing_pki: Vec::new(), policy: Ok(AddonPolicy::default()), delay: None, behind: None }
    }

    /// The release that is offered, with its patches. While the policy cannot be read, they count as unchanged.
    pub fn record(&self) -> Record {
        let recorded = || self.state.record.as_ref().map(|record| record.patches_digest.clone()).unwrap_or_default();
        let patches_digest = self.policy.as_ref().map_or_else(|_| recorded(), AddonPolicy::patches_digest);
        Record { patches_digest, ..self.addon.record() }
    }

    /// Why nothing may begin, if the policy cannot be read. A first install has no local change to lose, and a new
    /// cluster needs its network.
    pub fn unreadable_policy(&self) -> Option<&Error> {
        self.policy.as_ref().err().filter(|_| self.state.record.is_some() || self.state.journal.open.is_some())
    }

    pub fn has_moved(&self) -> bool {
        self.state.id.namespace != self.addon.namespace
    }
}
