//! Reading and writing the annotations in which Namespaces keep their addons' state.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::addon::{
    APPROVAL_PREFIX, AddonId, AddonState, HOLD_ALL, HOLD_PREFIX, LISTING_PREFIX, PATCHES_PREFIX, PENDING_PREFIX,
    SIGNER_PREFIX, SKIP_PREFIX,
};
use super::notes::{Hold, Listing, Note, Signer};
use crate::channel::{RECORD_PREFIX, Record};
use crate::cluster::{Api, Call, Failure, HOME, Metadata, Write, Writer, escaped, retry_conflicts};
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;

/// The annotations of a Namespace; none if it does not exist yet.
pub(crate) async fn annotations(api: &Api, namespace: &str) -> Result<BTreeMap<String, String>, Error> {
    let metadata = api.metadata(&path(namespace)).await;
    let metadata = metadata.map_err(|failure| failure.while_(&format!("reading the records in {namespace}")))?;
    Ok(metadata.unwrap_or_default().annotations)
}

/// Every addon that is recorded, held or rolled back, sorted by namespace and name.
pub(crate) async fn all(api: &Api) -> Result<Vec<AddonState>, Error> {
    let has_state = |namespace: &Metadata| namespace.name == HOME || !states(namespace, &BTreeMap::new(), 0).is_empty();
    let listed =
        api.list_metadata(Call::get("/api/v1/namespaces"), |namespace| Some(namespace).filter(has_state)).await;
    let namespaces = listed.map_err(|failure| failure.while_("listing Namespaces"))?;
    let home = namespaces.iter().find(|it| it.name == HOME).map(|it| it.annotations.clone()).unwrap_or_default();
    Ok(namespaces.iter().flat_map(|namespace| states(namespace, &home, api.now())).collect())
}

/// The addons that are recorded or held in `kube-system`, which has these annotations.
pub(crate) fn in_home(annotations: &BTreeMap<String, String>, now: i64) -> Vec<AddonState> {
    states(&Metadata { name: HOME.into(), annotations: annotations.clone(), ..Metadata::default() }, annotations, now)
}

fn states(namespace: &Metadata, home: &BTreeMap<String, String>, now: i64) -> Vec<AddonState> {
    let Metadata { name: namespace, annotations, .. } = namespace;
    let addon_in = |key| [RECORD_PREFIX, HOLD_PREFIX, SKIP_PREFIX].iter().find_map(|it| str::strip_prefix(key, it));
    let names: BTreeSet<_> = annotations.keys().map(String::as_str).filter_map(addon_in).collect();
    let state_of = |name| AddonState::from_annotations(AddonId::new(namespace, name), annotations, home, now);
    names.into_iter().map(state_of).filter(|it| it.record.is_some() || it.hold.is_some() || it.skip.is_some()).collect()
}

/// Finds `addon`, which a person gave as `NAME` or `NAMESPACE/NAME`, among the `known` ones.
pub(crate) fn pick(mut known: Vec<AddonState>, addon: &str) -> Result<AddonState, Error> {
    let (namespace, name) = addon.split_once('/').map_or((None, addon), |(namespace, name)| (Some(namespace), name));
    let closest = known
        .iter()
        .map(|other| (strsim::jaro_winkler(name, &other.id.name), other.id.name.clone()))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    known.retain(|state| state.id.name == name && namespace.is_none_or(|namespace| namespace == state.id.namespace));
    // An attempt under a mistyped namespace leaves a journal there, and no record.
    if known.iter().any(|state| state.record.is_some()) {
        known.retain(|state| state.record.is_some());
    }
    match (known.pop(), known.pop()) {
        (Some(only), None) => Ok(only),
        (Some(one), Some(other)) => {
            let message = format!("{name} is recorded in both {} and {}", other.id.namespace, one.id.namespace);
            Err(Error::new(ErrorKind::Config, message)
                .with_hint(format!("Name it as NAMESPACE/NAME, such as {HOME}/{name}")))
        }
        (None, _) => {
            let guess =
                closest.filter(|(likeness, _)| *likeness > 0.8).map(|(_, name)| format!("Did you mean {name}? "));
            let hint = format!("{}`channels get addons` lists those that are", guess.unwrap_or_default());
            Err(Error::new(ErrorKind::NotFound, format!("no addon named {addon} is installed")).with_hint(hint))
        }
    }
}

/// Changes to one Namespace's annotations, made in a single write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes(BTreeMap<String, Value>);

impl Changes {
    /// Sets or removes the record, which also ends a pending upgrade.
    pub fn record(&mut self, name: &str, record: Option<&Record>) -> &mut Self {
        let patched = record.filter(|record| !record.patches_digest.is_empty()).map(|it| Note::new(it, None));
        self.set(RECORD_PREFIX, name, record.map(Record::to_annotation));
        self.note(PATCHES_PREFIX, name, patched.as_ref()).pending(name, None)
    }

    pub fn hold(&mut self, name: &str, hold: Option<&Hold>) -> &mut Self {
        self.set(HOLD_PREFIX, name, hold.map(Hold::to_annotation))
    }

    /// Only for `kube-system`.
    pub fn hold_all(&mut self, hold: Option<&Hold>) -> &mut Self {
        self.annotation(HOLD_ALL, hold.map(Hold::to_annotation))
    }

    pub fn skip(&mut self, name: &str, note: Option<&Note>) -> &mut Self {
        self.note(SKIP_PREFIX, name, note)
    }

    pub fn pending(&mut self, name: &str, note: Option<&Note>) -> &mut Self {
        self.note(PENDING_PREFIX, name, note)
    }

    pub fn approval(&mut self, name: &str, note: Option<&Note>) -> &mut Self {
        self.note(APPROVAL_PREFIX, name, note)
    }

    pub fn signer(&mut self, name: &str, signer: Option<&Signer>) -> &mut Self {
        self.set(SIGNER_PREFIX, name, signer.map(|signer| json!(signer).to_string()))
    }

    pub fn listing(&mut self, name: &str, listing: &Listing) -> &mut Self {
        self.set(LISTING_PREFIX, name, listing.to_annotation())
    }

    /// Makes all of the addon's annotations say what `state` does.
    pub fn state(&mut self, name: &str, state: &AddonState) -> &mut Self {
        self.record(name, state.record.as_ref())
            .pending(name, state.pending.as_ref())
            .signer(name, state.signer.as_ref())
            .listing(name, &state.listing);
        self.hold(name, state.hold.as_ref()).skip(name, state.skip.as_ref()).approval(name, state.approval.as_ref())
    }

    fn note(&mut self, prefix: &str, name: &str, note: Option<&Note>) -> &mut Self {
        self.set(prefix, name, note.map(|note| json!(note).to_string()))
    }

    fn set(&mut self, prefix: &str, name: &str, value: Option<String>) -> &mut Self {
        self.annotation(&format!("{prefix}{name}"), value)
    }

    pub(super) fn annotation(&mut self, key: &str, value: Option<String>) -> &mut Self {
        self.0.insert(key.into(), value.into());
        self
    }

    /// By how many bytes they make `annotations` longer, if they do.
    pub fn growth(&self, annotations: &BTreeMap<String, String>) -> usize {
        let old = self.0.keys().filter_map(|key| Some(key.len() + annotations.get(key)?.len()));
        let new = self.0.iter().filter_map(|(key, value)| Some(key.len() + value.as_str()?.len()));
        new.sum::<usize>().saturating_sub(old.sum())
    }

    /// The same, but without the failures in skip notes if there is no room for those. The journal has them too.
    pub fn to_fit(&self, annotations: &BTreeMap<String, String>) -> Self {
        let mut changes = self.clone();
        if self.growth(annotations) <= room(annotations) {
            return changes;
        }
        for (key, value) in &mut changes.0 {
            if key.starts_with(SKIP_PREFIX)
                && let Some(text) = value.as_str()
                && let Ok(note) = serde_json::from_str::<Note>(text)
            {
                let short = Note::new(&note.release(), note.failure.map(|_| "see its history".into()));
                *value = json!(short).to_string().into();
            }
        }
        changes
    }

    /// Writes them without a resourceVersion precondition.
    pub async fn write(&self, writer: &Writer, namespace: &str) -> Result<(), Failure> {
        let patch = json!({"metadata": {"annotations": self.0}});
        writer.send(Write::merge_patch(&path(namespace), &patch, BOOKKEEPER)).await
    }
}

/// How many more bytes of annotations the API server allows.
pub(crate) fn room(annotations: &BTreeMap<String, String>) -> usize {
    (256usize << 10).saturating_sub(annotations.iter().map(|(key, value)| key.len() + value.len()).sum())
}

/// Makes the `changes` for the annotations as they are. The write holds only for that version of the Namespace, so it
/// cannot land late, over what the next holder of the lock has recorded.
pub(crate) async fn update(
    writer: &Writer,
    namespace: &str,
    changes: impl Fn(&BTreeMap<String, String>) -> Changes,
) -> Result<(), Failure> {
    let attempt = || async {
        let seen = Metadata::of(&writer.api().object(Call::get(&path(namespace)).metadata_only()).await?)?;
        let Changes(changes) = changes(&seen.annotations);
        if changes.iter().all(|(key, value)| seen.annotations.get(key).map(String::as_str) == value.as_str()) {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": seen.resource_version, "annotations": changes}});
        writer.send(Write::merge_patch(&path(namespace), &patch, BOOKKEEPER)).await
    };
    retry_conflicts(attempt).await
}

fn path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}", escaped(namespace))
}
