//! What the channels offer, beside what the cluster has recorded.

use crate::channel::Addon;
use crate::error::Error;
use crate::identity::ObjectRef;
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
}

impl Offer {
    pub fn has_moved(&self) -> bool {
        self.state.id.namespace != self.addon.namespace
    }
}
