//! The stored form of a revision: a header in an annotation, and gzipped JSON split over as many Secrets as it takes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::release::Release;
use super::secrets::{pack, unpack};
use crate::channel::{NodeScope, PruneRule, Record};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::{MAX_OBJECTS, Object, read_json};

pub(crate) const FORMAT_VERSION: u32 = 1;

/// On each of a revision's Secrets, so that a listing of metadata tells all there is to choose from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RevisionHeader {
    pub version: u32,
    pub namespace: String,
    pub addon: String,
    pub sequence: u64,
    pub parts: usize,
    /// The SHA-256 of the packed bytes.
    pub digest: String,
    pub record: Record,
    /// The release that was recorded before this one: where a rollback leads.
    pub replaces: Option<Record>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RevisionBody<'a> {
    version: u32,
    prune: Vec<PruneRule>,
    rolling_update: Option<NodeScope>,
    /// Readers that do not know these three fields ignore them, and writers leave out those that say nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_reconstructed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unpatched: Vec<Object>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ignored: Vec<(ObjectRef, Vec<String>)>,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

impl<'a> RevisionBody<'a> {
    fn read(text: &'a [u8]) -> Result<Self, Error> {
        // serde's messages can quote the text, and the text can hold Secrets.
        let body: Self = serde_json::from_slice(text).map_err(|_| damaged("it is not the expected JSON"))?;
        check_version(body.version).map(|()| body)
    }
}

pub(crate) fn encode(release: &Release) -> std::io::Result<Vec<u8>> {
    let texts: Vec<_> = release.objects.iter().map(Object::json).collect();
    let objects = texts.iter().map(|text| serde_json::from_slice(text)).collect::<Result<_, _>>()?;
    let body = RevisionBody {
        version: FORMAT_VERSION,
        prune: release.prune.clone(),
        rolling_update: release.rolling_update,
        is_reconstructed: release.is_reconstructed,
        unpatched: release.unpatched.clone(),
        ignored: release.ignored.clone(),
        objects,
    };
    pack(&serde_json::to_vec(&body)?)
}

/// The release, but for its record and origin, which are in the header.
pub(crate) fn decode(packed: &[u8]) -> Result<Release, Error> {
    let text = unpacked(packed)?;
    let body = RevisionBody::read(&text)?;
    if body.objects.len() > MAX_OBJECTS {
        return Err(damaged("it has too many objects"));
    }
    let object = |text: &&RawValue| {
        Object::from_value(read_json(text.get().as_bytes()).map_err(|_| damaged("it is nested too deeply"))?)
    };
    let objects = body.objects.iter().map(object).collect::<Result<_, _>>()?;
    Ok(Release {
        objects,
        prune: body.prune,
        rolling_update: body.rolling_update,
        is_reconstructed: body.is_reconstructed,
        unpatched: body.unpatched,
        ignored: body.ignored,
        ..Release::default()
    })
}

/// The prune rules alone. Most of the time that [`decode`] takes is for the objects.
pub(crate) fn decode_prune_rules(packed: &[u8]) -> Result<Vec<PruneRule>, Error> {
    Ok(RevisionBody::read(&unpacked(packed)?)?.prune)
}

fn unpacked(packed: &[u8]) -> Result<Vec<u8>, Error> {
    unpack(packed).ok_or_else(|| damaged("it is not gzip"))
}

pub(crate) fn check_version(version: u32) -> Result<(), Error> {
    if version == FORMAT_VERSION {
        return Ok(());
    }
    let message = format!("the stored revision has format version {version}, and this release reads {FORMAT_VERSION}");
    Err(Error::new(ErrorKind::InvalidFile, message).with_hint("Use the newer release of channels that wrote it"))
}

pub(crate) fn damaged(how: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, format!("the stored revision is damaged: {how}"))
        .with_hint("Apply that release from its channel instead")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn packed(text: &str) -> Vec<u8> {
        pack(text.as_bytes()).unwrap()
    }

    #[test]
    fn version_1_stays_readable() {
        let stored = r#"{"version":1,"prune":[{"group":"apps","kind":"DaemonSet","namespaces":["a"],"labelSelector":"a=b","fieldSelector":""}],
            "rollingUpdate":"control-plane","objects":[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}]}"#;
        let revision = decode(&encode(&decode(&packed(stored)).unwrap()).unwrap()).unwrap();
        assert_eq!(
            revision.objects[0].value(),
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}})
        );
        assert_eq!(
            (revision.prune[0].label_selector.as_str(), revision.rolling_update),
            ("a=b", Some(NodeScope::ControlPlane))
        );

        let header = r#"{"version":1,"namespace":"kube-system","addon":"dns","sequence":4,"parts":1,"digest":"ab",
            "record":{"channel":"s3://a/b","id":"x","manifestHash":"2","systemGeneration":1},"replaces":{"manifestHash":"1"}}"#;
        let header: RevisionHeader = serde_json::from_str(header).unwrap();
        assert_eq!((header.record.manifest_hash.as_str(), header.replaces.unwrap().manifest_hash.as_str()), ("2", "1"));
    }

    #[test]
    fn a_later_format_is_refused_by_number() {
        let error = decode(&packed(r#"{"version":2,"prune":[],"objects":[]}"#)).unwrap_err();
        assert!(error.message().contains("format version 2"), "{error}");
    }

    #[test]
    fn a_cut_revision_is_damaged() {
        let whole = encode(&Release::default()).unwrap();
        assert!(decode(&whole[..whole.len() - 4]).unwrap_err().message().contains("damaged"));
    }
}
