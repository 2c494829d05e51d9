//! One release of an addon.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::channel::{NodeScope, PruneRule, Record};
use crate::identity::ObjectRef;
use crate::manifest::{Object, images_of};
use crate::text::shortened;

/// What should be installed. It is made from a channel's entry and its manifest, or from a stored revision, and it
/// never changes once it is in a change set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Release {
    /// What the cluster records once it is installed.
    pub record: Record,
    /// Where the objects were read, for errors.
    pub origin: String,
    pub objects: Vec<Object>,
    pub prune: Vec<PruneRule>,
    /// The Nodes that have to be replaced after an upgrade to it.
    pub rolling_update: Option<NodeScope>,
    /// Whether the objects were read from the cluster, for want of the manifest. They may then have others' fields too.
    pub is_reconstructed: bool,
    /// The objects that patches have changed or taken out, as the manifest has them.
    pub unpatched: Vec<Object>,
    /// By object, the JSON pointers that the policy ignored. They count for as long as it cannot be read.
    pub ignored: Vec<(ObjectRef, Vec<String>)>,
}

impl Release {
    /// The release as its manifest has it.
    pub fn without_patches(mut self) -> Self {
        let originals = std::mem::take(&mut self.unpatched);
        let mut originals: BTreeMap<_, _> = originals.into_iter().map(|object| (object.id.key(), object)).collect();
        for object in &mut self.objects {
            *object = originals.remove(&object.id.key()).unwrap_or_else(|| object.clone());
        }
        self.objects.extend(originals.into_values());
        self.record.patches_digest.clear();
        self
    }

    /// What it declares.
    pub fn ids(&self) -> impl Iterator<Item = &ObjectRef> + Clone {
        self.applied().map(|object| &object.id)
    }

    /// The objects that are applied, which are all but some of Helm's hooks.
    pub fn applied(&self) -> impl Iterator<Item = &Object> + Clone {
        self.objects.iter().filter(|object| !object.is_left_out())
    }

    /// Their container images, sorted. It stops at a hundred, as they are kept in an annotation.
    pub fn images(&self) -> Vec<String> {
        let images = self.applied().flat_map(images_of).map(|image| shortened(&image, 500).into_owned());
        images.collect::<BTreeSet<_>>().into_iter().take(100).collect()
    }
}
