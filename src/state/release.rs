//! One release of an addon.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::channel::{NodeScope, PruneRule, Record};
use crate::health::has_pods;
use crate::identity::ObjectRef;
use crate::manifest::Object;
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

    pub fn ids(&self) -> impl Iterator<Item = &ObjectRef> + Clone {
        self.objects.iter().map(|object| &object.id)
    }

    /// The container images of its workloads, sorted. It stops at a hundred, as they are kept in an annotation.
    pub fn images(&self) -> Vec<String> {
        let runs_pods =
            |object: &&Object| has_pods(object.id.group_kind()) || ["Pod", "CronJob"].contains(&&*object.id.kind);
        let mut images = BTreeSet::new();
        for object in self.objects.iter().filter(runs_pods).map(Object::value) {
            let specs =
                ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"].map(|at| object.pointer(at));
            let lists = specs.into_iter().flatten().flat_map(|spec| [&spec["initContainers"], &spec["containers"]]);
            let named = lists.filter_map(Value::as_array).flatten().filter_map(|container| container["image"].as_str());
            images.extend(named.map(|image| shortened(image, 500).into_owned()));
        }
        images.into_iter().take(100).collect()
    }
}
