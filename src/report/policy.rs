//! What a policy or a hold makes an addon wait for, and the results of approving a release or setting a policy.

use std::fmt;

use serde::Serialize;

use crate::channel::Record;
use crate::text::words;

/// What keeps an addon from being updated. It displays as a phrase, such as `waits for its window, which opens at …`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    /// What has to happen.
    #[serde(rename = "for")]
    pub waits_for: WaitingFor,
    /// When the wait ends by itself, in RFC 3339, if it does.
    pub until: Option<String>,
    /// The reason that was given for a hold, or the name of the dependency.
    pub reason: Option<String>,
}

words! {
    /// What an addon waits for.
    WaitingFor {
        /// Its window to open.
        Window = "window",
        /// A person to approve the release.
        Approval = "approval",
        /// An addon that it depends on, and that waits itself.
        Dependency = "dependency",
        /// A hold to end.
        Hold = "hold",
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = self.until.as_deref();
        let reason = self.reason.as_deref();
        match self.waits_for {
            WaitingFor::Window => write!(f, "waits for its window, which opens at {}", until.unwrap_or_default()),
            WaitingFor::Approval => f.write_str("waits for `channels approve`"),
            WaitingFor::Dependency => write!(f, "waits for {}, which it depends on", reason.unwrap_or_default()),
            WaitingFor::Hold => {
                write!(f, "is held until {}", until.unwrap_or("`channels unhold`"))?;
                if let Some(reason) = reason {
                    write!(f, ": {reason}")?;
                }
                Ok(())
            }
        }
    }
}

/// The progress of a canary: a release that is tried on a few Nodes first. It displays as a phrase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CanaryStatus {
    /// What is waited for.
    pub stage: CanaryStage,
    /// The Nodes whose pods were replaced, sorted.
    pub nodes: Vec<String>,
    /// The deadline for the pods to become ready, or the end of the soak, in RFC 3339.
    pub until: Option<String>,
}

words! {
    /// A step of a canary.
    CanaryStage {
        /// The canary pods have yet to become ready.
        Starting = "starting",
        /// They are ready, and have to stay so.
        Soaking = "soaking",
        /// They have stayed ready, and a person has to promote the release.
        AwaitingPromotion = "awaiting-promotion",
    }
}

impl fmt::Display for CanaryStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "is tried on {}, ", self.nodes.join(", "))?;
        match (self.stage, &self.until) {
            (CanaryStage::Starting, Some(until)) => write!(f, "where its pods have to be ready by {until}"),
            (CanaryStage::Starting, None) => f.write_str("where its pods are yet to be replaced"),
            (CanaryStage::Soaking, until) => {
                write!(f, "where its pods have to stay ready until {}", until.as_deref().unwrap_or_default())
            }
            (CanaryStage::AwaitingPromotion, _) => f.write_str("and waits for `channels approve` to promote it"),
        }
    }
}

/// What [`Engine::approve`](crate::Engine::approve) did, or would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// The addon's name.
    pub name: String,
    /// The Namespace that holds its record.
    pub namespace: String,
    /// What there was to approve.
    pub outcome: ApprovalOutcome,
    /// The release that is recorded.
    pub installed: Option<Record>,
    /// The release that may now land, if there is one.
    pub release: Option<Record>,
    /// What deserves a look but failed nothing, such as a hold that still keeps the release out.
    pub warnings: Vec<String>,
}

words! {
    /// What an approval was for.
    ApprovalOutcome {
        /// The offered release lands at the next pass.
        Approved = "approved",
        /// The canary's release goes to all Nodes at the next pass that finds its pods ready.
        Promoted = "promoted",
        /// There was nothing to approve.
        Current = "current",
        /// The addon has left its channel, and the policy may now remove it.
        Removal = "removal",
    }
}

/// What [`Engine::set_policy`](crate::Engine::set_policy) changed, or would change.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PolicyChange {
    /// Whether the text differs from the stored one, if only in a comment.
    pub changed: bool,
    /// A unified diff of the entries. Patches that may be for a Secret are masked.
    pub diff: String,
    /// The installed addons whose patches change, which makes them due.
    pub due: Vec<String>,
    /// What deserves a look but failed nothing, such as an entry that matches no installed addon.
    pub warnings: Vec<String>,
}
