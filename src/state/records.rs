//! What a Namespace's annotations say about its addons: kOps' record, and our holds, skips and unfinished upgrades.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::channel::{RECORD_PREFIX, Record};
use crate::cluster::{Api, Call, Failure, HOME, Metadata, escaped};
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;

// kOps reads everything under its own prefix as a record, so ours have other prefixes.
const HOLD_PREFIX: &str = "hold.channels/";
const SKIP_PREFIX: &str = "skip.channels/";
const PENDING_PREFIX: &str = "pending.channels/";
const NOTE_VERSION: u32 = 1;

/// All that the cluster remembers of one addon, revisions aside.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AddonState {
    pub namespace: String,
    pub name: String,
    pub record: Option<Record>,
    pub held: bool,
    /// A release that was rolled back.
    pub skip: Option<Note>,
    /// An upgrade that began and has not been recorded: objects may be of either release.
    pub pending: Option<Note>,
}

/// Names a release in a skip or pending annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    version: u32,
    id: String,
    manifest_hash: String,
    /// How the release failed, unless a person asked for the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether a pending release is one that a rollback leads to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

impl Note {
    pub fn new(release: &Record, failure: Option<String>) -> Self {
        let Record { id, manifest_hash, .. } = release.clone();
        Self { version: NOTE_VERSION, id, manifest_hash, failure, rollback: false }
    }

    pub fn of_rollback(target: &Record) -> Self {
        Self { rollback: true, ..Self::new(target, None) }
    }

    pub fn names(&self, release: &Record) -> bool {
        (&self.id, &self.manifest_hash) == (&release.id, &release.manifest_hash)
    }

    pub fn release(&self) -> Record {
        Record { id: self.id.clone(), manifest_hash: self.manifest_hash.clone(), ..Record::default() }
    }
}

impl AddonState {
    pub fn from_annotations(namespace: &str, name: &str, annotations: &BTreeMap<String, String>) -> Self {
        let text = |prefix: &str| annotations.get(&format!("{prefix}{name}"));
        let note = |prefix| text(prefix).and_then(|text| serde_json::from_str::<Note>(text).ok());
        let record = text(RECORD_PREFIX).and_then(|text| Record::parse(text));
        // kOps' own binary may have finished the upgrade, and it knows nothing of these notes.
        let unrecorded = |note: &Note| !record.as_ref().is_some_and(|record| note.names(record));
        let (skip, pending) = (note(SKIP_PREFIX).filter(unrecorded), note(PENDING_PREFIX).filter(unrecorded));
        let held = text(HOLD_PREFIX).is_some_and(|value| value != "false");
        Self { namespace: namespace.into(), name: name.into(), record, held, skip, pending }
    }
}

/// The annotations of a Namespace; none if it does not exist yet.
pub(crate) async fn annotations(api: &Api, namespace: &str) -> Result<BTreeMap<String, String>, Error> {
    let metadata = api.metadata(&path(namespace)).await;
    Ok(metadata
        .map_err(|failure| failure.while_(&format!("reading the records in {namespace}")))?
        .unwrap_or_default()
        .annotations)
}

/// Every addon that is recorded or held, sorted by namespace and name.
pub(crate) async fn all(api: &Api) -> Result<Vec<AddonState>, Error> {
    let listed = api.list_metadata(Call::get("/api/v1/namespaces"), |namespace| Some(standings(&namespace))).await;
    Ok(listed.map_err(|failure| failure.while_("listing Namespaces"))?.into_iter().flatten().collect())
}

fn standings(namespace: &Metadata) -> Vec<AddonState> {
    let names = namespace
        .annotations
        .keys()
        .filter_map(|key| key.strip_prefix(RECORD_PREFIX).or(key.strip_prefix(HOLD_PREFIX)));
    let names: std::collections::BTreeSet<_> = names.collect();
    let standings =
        names.into_iter().map(|name| AddonState::from_annotations(&namespace.name, name, &namespace.annotations));
    standings.filter(|standing| standing.record.is_some() || standing.held).collect()
}

/// The addon that a person calls `NAME` or `NAMESPACE/NAME`.
pub(crate) async fn find(api: &Api, addon: &str) -> Result<AddonState, Error> {
    let (namespace, name) = addon.split_once('/').map_or((None, addon), |(namespace, name)| (Some(namespace), name));
    let mut known = all(api).await?;
    let closest = known
        .iter()
        .map(|other| (strsim::jaro_winkler(name, &other.name), other.name.clone()))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    known.retain(|standing| standing.name == name && namespace.is_none_or(|namespace| namespace == standing.namespace));
    match (known.pop(), known.pop()) {
        (Some(only), None) => Ok(only),
        (Some(one), Some(other)) => {
            let message = format!("{name} is recorded in both {} and {}", other.namespace, one.namespace);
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
#[derive(Debug, Default)]
pub(crate) struct Changes(BTreeMap<String, Value>);

impl Changes {
    /// Sets or removes the record, which also ends a pending upgrade.
    pub fn record(&mut self, name: &str, record: Option<&Record>) -> &mut Self {
        self.set(RECORD_PREFIX, name, record.map(Record::to_annotation)).pending(name, None)
    }

    pub fn hold(&mut self, name: &str, held: bool) -> &mut Self {
        self.set(HOLD_PREFIX, name, held.then(|| "true".into()))
    }

    pub fn skip(&mut self, name: &str, note: Option<&Note>) -> &mut Self {
        self.set(SKIP_PREFIX, name, note.map(|note| json!(note).to_string()))
    }

    pub fn pending(&mut self, name: &str, note: Option<&Note>) -> &mut Self {
        self.set(PENDING_PREFIX, name, note.map(|note| json!(note).to_string()))
    }

    fn set(&mut self, prefix: &str, name: &str, value: Option<String>) -> &mut Self {
        self.0.insert(format!("{prefix}{name}"), value.into());
        self
    }

    pub async fn write(&self, api: &Api, namespace: &str) -> Result<(), Failure> {
        let patch = json!({"metadata": {"annotations": self.0}});
        api.send(Call::merge_patch(&path(namespace), &patch, BOOKKEEPER).metadata_only()).await.map(drop)
    }
}

fn path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}", escaped(namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(annotations: &[(&str, &str)]) -> AddonState {
        let annotations = annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        AddonState::from_annotations("kube-system", "dns", &annotations)
    }

    #[test]
    fn version_1_notes_stay_readable() {
        let read = standing(&[
            ("hold.channels/dns", "true"),
            ("skip.channels/dns", r#"{"version":1,"id":"a","manifestHash":"2","failure":"it crashed"}"#),
            ("pending.channels/dns", r#"{"version":1,"id":"a","manifestHash":"3"}"#),
        ]);
        let release = |hash: &str| Record { id: "a".into(), manifest_hash: hash.into(), ..Record::default() };
        assert!(read.held);
        assert_eq!(read.skip, Some(Note::new(&release("2"), Some("it crashed".into()))));
        assert_eq!(read.pending, Some(Note::new(&release("3"), None)));
    }

    #[test]
    fn an_upgrade_that_kops_finished_is_not_pending() {
        let read = standing(&[
            ("addons.k8s.io/dns", r#"{"manifestHash":"3","systemGeneration":1}"#),
            ("pending.channels/dns", r#"{"version":1,"id":"","manifestHash":"3"}"#),
        ]);
        assert_eq!(read.pending, None);
    }
}
