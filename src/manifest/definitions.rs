//! What a manifest's own CRDs say about its custom resources.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::flaw::Flaw;
use super::object::Object;
use crate::identity::ObjectRef;

/// The part of a CRD that says where its kind is served. Its schemas, which are large, are skipped unparsed.
#[derive(Deserialize)]
pub(crate) struct Definition {
    pub group: String,
    pub scope: String,
    pub names: Names,
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
pub(crate) struct Names {
    pub kind: String,
    pub plural: String,
}

#[derive(Deserialize)]
struct CrdVersion {
    name: String,
    served: bool,
}

impl Definition {
    pub fn parse(crd: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Whole {
            spec: Definition,
        }
        serde_json::from_slice::<Whole>(crd).ok().map(|crd| crd.spec)
    }

    /// Such as `example.org/v1`.
    pub fn served(&self) -> impl Iterator<Item = String> {
        self.versions.iter().filter(|version| version.served).map(|version| format!("{}/{}", self.group, version.name))
    }
}

/// The resources whose CRD is among `objects` too, and does not serve their version. No dry run shows that mistake,
/// since it is made against the old CRD.
pub(crate) fn unserved<'a>(objects: impl Iterator<Item = &'a Object> + Clone) -> Vec<(&'a ObjectRef, Flaw)> {
    let is_crd = |it: &&Object| it.id.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition");
    let groups: HashSet<_> = objects.clone().map(|it| it.id.group()).collect();
    let is_used = |crd: &&Object| crd.id.name.split_once('.').is_some_and(|(_, group)| groups.contains(group));
    let definitions: Vec<_> =
        objects.clone().filter(is_crd).filter(is_used).filter_map(|crd| Definition::parse(&crd.json())).collect();
    let by_kind: HashMap<_, _> =
        definitions.iter().map(|it| ((it.group.as_str(), it.names.kind.as_str()), it)).collect();
    let check = |object: &'a Object| {
        let id = &object.id;
        let served: Vec<_> = by_kind.get(&id.group_kind())?.served().collect();
        let flaw = Flaw::new(object.position(), format!("its CRD in this manifest does not serve {}", id.api_version));
        let hint = format!("Serve that version, or give the resource one that is served: {}", served.join(", "));
        (!served.contains(&id.api_version)).then(|| (id, flaw.with_hint(hint)))
    };
    objects.filter_map(check).collect()
}
