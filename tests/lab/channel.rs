//! Releases and the channel that offers them.

use std::borrow::Borrow;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Case;

/// One release: a channel entry and its manifest.
#[derive(Clone, Debug)]
pub struct Addon {
    pub entry: Value,
    pub manifest: String,
}

pub fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

/// A YAML stream of the objects.
pub fn render(objects: &[&Value]) -> String {
    objects.iter().map(|object| format!("---\n{object:#}\n")).collect()
}

impl Addon {
    /// Each text gets a file of its own, so a new release never changes what an older channel points at.
    pub fn new(name: &str, manifest: &str) -> Self {
        let hash = sha256(manifest.trim());
        let entry = json!({"name": name, "manifest": format!("manifests/{}.yaml", &hash[..12]), "manifestHash": hash});
        Self { entry, manifest: manifest.into() }
    }

    /// Sets a field of the entry, such as `name`, `id` or `needsPKI`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.entry[field] = value.into();
        self
    }

    /// Adds a prune block for kinds such as `ConfigMap` or `apps/DaemonSet`, selecting by the addon's present name.
    pub fn pruning(self, kinds: &[&str]) -> Self {
        let selector = format!("addon.kops.k8s.io/name={},app.kubernetes.io/managed-by=kops", self.name());
        let entry = |kind: &&str| match kind.split_once('/') {
            Some((group, kind)) => json!({"group": group, "kind": kind, "labelSelector": selector}),
            None => json!({"kind": kind, "labelSelector": selector}),
        };
        self.with("prune", json!({"kinds": kinds.iter().map(entry).collect::<Vec<_>>()}))
    }

    pub fn name(&self) -> &str {
        self.entry["name"].as_str().unwrap()
    }

    pub fn hash(&self) -> &str {
        self.entry["manifestHash"].as_str().unwrap()
    }

    /// The manifest's path, relative to the channel.
    pub fn path(&self) -> &str {
        self.entry["manifest"].as_str().unwrap()
    }
}

impl Case {
    /// A release of this case's addon.
    pub fn addon(&self, objects: &[&Value]) -> Addon {
        Addon::new(&self.name, &render(objects))
    }

    /// Makes `channel.yaml` offer this release alone.
    pub fn publish(&self, addon: impl Borrow<Addon>) -> Addon {
        self.publish_all(&[addon.borrow()]);
        addon.borrow().clone()
    }

    pub fn publish_all(&self, addons: &[&Addon]) {
        self.write_channel("channel.yaml", addons);
    }

    /// Writes the manifests and then a channel file, and returns its URL.
    pub fn write_channel(&self, file: &str, addons: &[&Addon]) -> String {
        for addon in addons {
            self.write(addon.path(), &addon.manifest);
        }
        let entries: Vec<_> = addons.iter().map(|addon| &addon.entry).collect();
        let channel = json!({"kind": "Addons", "metadata": {"name": "test"}, "spec": {"addons": entries}});
        format!("file://{}", self.write(file, render(&[&channel])).display())
    }

    /// Publishes a release; one run must apply and record it.
    #[track_caller]
    pub fn release(&self, addon: impl Borrow<Addon>) -> Addon {
        let addon = self.publish(addon);
        let output = self.apply(&[]);
        assert!(self.is_recorded(&addon), "{} is not recorded after {output}", addon.name());
        addon
    }

    /// [`Self::release`] of just these objects.
    #[track_caller]
    pub fn converge(&self, objects: &[&Value]) -> Addon {
        self.release(self.addon(objects))
    }
}
