//! What is to be done to one object, or why it cannot be applied.

use bytes::Bytes;
use serde_json::Value;

use crate::channel::ADDON_LABEL;
use crate::cluster::{Class, Failure};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::ownership::{Repair, is_worth_keeping, was_written_by_us};
use crate::report::{Action, ObjectReport};
use crate::text::counted;

#[derive(Clone, Debug)]
pub(crate) enum Plan {
    Leave,
    Create,
    Update {
        /// If false, only field ownership changes.
        changes_content: bool,
        repair: Option<Box<RepairPatch>>,
    },
    /// The object has to be patched before it can be applied. Holds the JSON patch and the reason for it.
    Rewrite(Box<Value>, &'static str),
    /// Holds the live object.
    Recreate(Box<Value>),
    /// The CRD can be applied once this many resources have been stored anew. Holds the live CRD.
    Migrate(usize, Box<Value>),
}

/// A patch that is written before the apply, when the apply alone would not give the right result.
#[derive(Clone, Debug)]
pub(crate) struct RepairPatch {
    /// A JSON patch. It is kept as text, which is far smaller than a tree: a pass may hold thousands.
    pub steps: String,
    pub repairs: Vec<Repair>,
}

/// How a plan differs from simply applying the object's manifest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Departure {
    /// What to apply, if not the manifest as it is.
    pub body: Option<Bytes>,
    /// What will still differ from a fresh install of the release, and why.
    pub note: Option<String>,
}

/// What affects an object's plan, besides its manifest and the live object.
#[derive(Clone, Default)]
pub(crate) struct PlanInputs {
    /// The name of its addon.
    pub addon: String,
    pub recreate: RecreateConsent,
    /// The other addons that declare it too, in the channel's order.
    pub shares: Vec<Share>,
    /// Whether the pass also applies an autoscaler that targets it.
    pub is_scaled: bool,
    /// Its manifests in the recorded release and in any unfinished one. They are loaded only if the API server refused
    /// the object, or if its managedFields may be incomplete.
    pub previous: Vec<Object>,
    /// Whether one of `previous` was rebuilt from a live object, and so may include fields that others set.
    pub is_reconstructed: bool,
    /// JSON pointers to the fields that keep their live values.
    pub ignored: Vec<String>,
    pub strategy: Option<Strategy>,
    /// Why some of `ignored` keep their values in a rollback.
    pub note: Option<String>,
    /// Whether a workload keeps the restart mark that it has, if its manifest has none.
    pub keeps_restart_mark: bool,
}

/// What a canary does to the update strategy of a DaemonSet that would otherwise roll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    OnDelete,
    /// The canary is over. The live `OnDelete` was set for it, so it is not kept even if the policy ignores that field.
    Restored,
}

impl PlanInputs {
    /// Whether nothing shows that `live` was ever the addon's, so that somebody else may have made it for themselves.
    pub fn is_strangers(&self, live: &Value) -> bool {
        let metadata = &live["metadata"];
        self.previous.is_empty() && metadata["labels"][ADDON_LABEL] != *self.addon && !was_written_by_us(metadata)
    }

    /// Whether `live` is labelled for another addon, which no longer declares it.
    pub fn comes_from_another_addon(&self, live: &Value) -> bool {
        self.shares.is_empty() && live["metadata"]["labels"][ADDON_LABEL].as_str().is_some_and(|it| it != self.addon)
    }

    /// Whether `live` is a stranger's object, whose other keys and settings stay.
    pub fn keeps_keys_of(&self, live: &Value) -> bool {
        self.is_strangers(live) && is_worth_keeping(live)
    }

    /// The earlier manifests, or none if they were rebuilt from live objects and so do not prove what a release
    /// declared.
    pub fn declared_before(&self) -> &[Object] {
        if self.is_reconstructed { &[] } else { &self.previous }
    }
}

/// Another addon's manifest of the same object.
#[derive(Clone)]
pub(crate) struct Share {
    pub addon: String,
    pub object: Object,
    pub precedence: Precedence,
}

/// Where the other addon is in the channel, relative to this one. If both set a field, the later addon wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    /// Its installed manifest is unknown, or does not fit our API version. The fields in the manifest that is known
    /// keep their live values.
    NotYet,
    /// It is from a channel that this call was not given. The parts of its manifest that the live object still has are
    /// kept.
    Unknown,
    Earlier,
    Later,
}

/// What allows recreating an object, apart from an opt-in in its manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RecreateConsent {
    #[default]
    Nobody,
    /// In a rollback, an opt-in on the live object counts too, since the release being undone may have recreated it.
    LiveObject,
    Caller,
}

impl Plan {
    pub fn changes_content(&self) -> bool {
        !matches!(self, Self::Leave | Self::Update { changes_content: false, .. })
    }

    pub fn report(&self, id: &ObjectRef) -> ObjectReport {
        let report = |action| ObjectReport::new(id, action);
        match self {
            Self::Leave | Self::Update { changes_content: false, repair: None, .. } => report(Action::Unchanged),
            Self::Create => report(Action::Created),
            Self::Update { repair: None, .. } => report(Action::Configured),
            Self::Update { repair: Some(patch), .. } => {
                ObjectReport { repairs: patch.repairs.clone(), ..report(Action::Configured) }
            }
            Self::Rewrite(_, reason) => ObjectReport { note: Some((*reason).into()), ..report(Action::Configured) },
            Self::Migrate(count, _) => {
                ObjectReport { note: Some(migration_note(*count)), ..report(Action::Configured) }
            }
            Self::Recreate(_) => report(Action::Recreated),
        }
    }
}

pub(crate) fn migration_note(count: usize) -> String {
    let resources = counted(count, "resource");
    format!("it drops a version that was once stored, which takes storing {resources} anew, unchanged")
}

impl Departure {
    pub fn told_in(&self, report: ObjectReport) -> ObjectReport {
        ObjectReport { note: self.note.clone().or(report.note), ..report }
    }
}

/// Why an object cannot be applied at present. `rules::refusal` decides whether the pass can cure that.
#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// A request about it failed.
    Server(Failure),
    NotServed,
    /// An apply would succeed, and the object would then vanish.
    BeingDeleted,
    /// The cause has been diagnosed, and this error explains it.
    Final(Error),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl Refusal {
    pub fn class(&self) -> Option<&Class> {
        if let Self::Server(failure) = self { Some(&failure.class) } else { None }
    }

    /// Whether the server gave no answer about the object at all.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Server(failure) if failure.is_transient())
    }

    pub fn to_error(&self, object: &ObjectRef) -> Error {
        let error = match self {
            Self::Server(failure) => failure.clone().into(),
            Self::NotServed => {
                let message = format!("the cluster does not serve {} at {}", object.kind, object.api_version);
                Error::new(ErrorKind::KindNotServed, message).retryable(true).with_hint(
                    "Install the addon that defines the kind, or use an apiVersion that `kubectl api-resources` lists",
                )
            }
            Self::BeingDeleted => Error::new(ErrorKind::Unavailable, "it is being deleted")
                .retryable(true)
                .with_hint("Try again once it is gone; if it lingers, see what its finalizers wait for"),
            Self::Final(error) => error.clone(),
        };
        error.on_object(object)
    }
}
