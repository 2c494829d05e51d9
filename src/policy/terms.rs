//! The `drift`, `health` and `canary` settings: what is done about edits, how a release is waited for, and how it is
//! tried on a few Nodes first.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mapping::Mapping;
use crate::channel::Selector;
use crate::manifest::{Flaw, YamlNode};

const FIVE_MINUTES: Duration = Duration::from_secs(300);
/// The most that `canary.nodes` may be, since the chosen Nodes' names have to fit in an annotation.
const MOST_NODES: usize = 50;

/// What a pass does about an addon that is up to date, but whose objects were changed or deleted since.
///
/// ```
/// use addon_channels::{ApplyOptions, Drift};
///
/// let options = ApplyOptions::new().drift(Drift::Report);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Drift {
    /// Do not check for drift.
    #[default]
    Ignore,
    /// Check, and report the addon as [`Drifted`](crate::Outcome::Drifted).
    Report,
    /// Check, and apply the addon again if it has drifted.
    Correct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HealthTerms {
    pub timeout: Duration,
    pub settle: Duration,
    pub rolls_back: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CanaryTerms {
    /// How many Nodes of each operating system and architecture.
    pub nodes: usize,
    /// A valid label selector, or empty for all Nodes.
    pub node_selector: String,
    pub soak: Duration,
    pub timeout: Duration,
    pub needs_approval: bool,
}

impl HealthTerms {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "health", &["timeout", "settle", "rollback"])?;
        Ok(Self {
            timeout: fields.positive_duration("timeout")?.unwrap_or(FIVE_MINUTES),
            settle: fields.duration("settle")?.unwrap_or(Duration::from_secs(10)),
            rolls_back: fields.flag("rollback")?.unwrap_or(true),
        })
    }
}

impl CanaryTerms {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "a canary", &["nodes", "nodeSelector", "soak", "timeout", "promote"])?;
        let count = |text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MOST_NODES).contains(count));
            count.ok_or_else(|| format!("give a number from 1 to {MOST_NODES}"))
        };
        Ok(Self {
            nodes: fields.parsed("nodes", count)?.unwrap_or(1),
            node_selector: fields
                .parsed("nodeSelector", |text| Selector::parse(text).map(|_| text.trim().to_owned()))?
                .unwrap_or_default(),
            soak: fields.duration("soak")?.unwrap_or(FIVE_MINUTES),
            timeout: fields.positive_duration("timeout")?.unwrap_or(FIVE_MINUTES),
            needs_approval: fields.word("promote", &[("auto", false), ("manual", true)])?.unwrap_or(false),
        })
    }
}
