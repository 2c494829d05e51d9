//! An addon that a program builds in code.

use std::fmt;

use bytes::Bytes;

use crate::channel::{Fetched, PruneRule};
use crate::manifest::Flaw;

/// An addon that a program has in memory. It becomes a [`Channel`](crate::Channel) of its own, and is applied again
/// whenever its manifest changes.
///
/// ```
/// use addon_channels::{Channel, InlineAddon};
///
/// # let (network, dns) = ("", "");
/// let channels: [Channel; 2] = [
///     InlineAddon::new("network", network).prune("apps", "DaemonSet", "app=network").into(),
///     InlineAddon::new("dns", dns).depends_on("network").into(),
/// ];
/// ```
#[derive(Clone)]
#[must_use]
pub struct InlineAddon {
    pub(super) name: String,
    contents: Bytes,
    prune: Vec<PruneRule>,
    depends_on: Vec<String>,
}

impl InlineAddon {
    /// The addon `name`, with the objects of a manifest in YAML or JSON.
    pub fn new(name: impl Into<String>, manifest: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), contents: manifest.into().into(), prune: Vec::new(), depends_on: Vec::new() }
    }

    /// Deletes the objects of this kind that match `label_selector` and have left the manifest, as an entry of a
    /// `prune` block does. The core group is `""`. A mistake in the rule fails its channel.
    pub fn prune(mut self, group: &str, kind: &str, label_selector: &str) -> Self {
        let label_selector = label_selector.into();
        self.prune.push(PruneRule { group: group.into(), kind: kind.into(), label_selector, ..PruneRule::default() });
        self
    }

    /// Applies it after this addon of any channel, as `dependsOn` does.
    pub fn depends_on(mut self, addon: impl Into<String>) -> Self {
        self.depends_on.push(addon.into());
        self
    }

    pub(super) fn parse(&self, file: String) -> Result<Fetched, Flaw> {
        let mut fetched = Fetched::of_manifest(&self.name, "", file, self.contents.clone())?;
        let addon = &mut fetched.entries[0].addon;
        addon.prune = PruneRule::checked(&self.prune)?;
        addon.depends_on.clone_from(&self.depends_on);
        Ok(fetched)
    }
}

/// Leaves out the manifest, which may hold Secrets.
impl fmt::Debug for InlineAddon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InlineAddon").field("name", &self.name).finish_non_exhaustive()
    }
}
