//! One release of an addon.

use crate::channel::{NodeScope, PruneRule, Record};
use crate::identity::ObjectRef;
use crate::manifest::Object;

/// What should be installed. It is made from a channel's entry and its manifest, or from a stored revision, and it
/// never changes once it is in a change set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Release {
    /// What the cluster records once it is installed.
    pub record: Record,
    /// Where the objects were read, for errors.
    pub origin: String,
    pub objects: Vec<Object>,
    pub prune: Vec<PruneRule>,
    /// The Nodes that have to be replaced after an upgrade to it.
    pub rolling_update: Option<NodeScope>,
}

impl Release {
    pub fn ids(&self) -> impl Iterator<Item = &ObjectRef> {
        self.objects.iter().map(|object| &object.id)
    }
}
