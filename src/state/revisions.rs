//! Each addon's last revisions, in Secrets in `kube-system`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use super::addon::{AddonId, AddonState};
use super::packing::{PART_SIZE, readable, secret_path};
use super::release::Release;
use super::revision::{self, FORMAT_VERSION, RevisionHeader, damaged};
use crate::channel::{PruneRule, Record, sha256};
use crate::cluster::{Api, Call, Class, Failure, Freshness, Metadata, PRUNE_ANNOTATION, SECRETS, Write, Writer};
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;

/// The label that finds a revision's Secrets, the annotation with its header, and their type.
const MARK: &str = "channels/revision";
const KEPT: usize = 3;

/// A revision in the cluster, not yet loaded.
#[derive(Clone, Debug)]
pub(crate) struct StoredRevision {
    pub header: RevisionHeader,
    /// When it was stored, in seconds since 1970.
    pub time: i64,
    /// The UID of each of its Secrets, by name.
    secrets: BTreeMap<String, String>,
}

/// The headers of all stored revisions, newest first.
#[derive(Debug, Default)]
pub(crate) struct Revisions(Vec<StoredRevision>);

impl Revisions {
    pub async fn list(api: &Api) -> Result<Self, Failure> {
        Self::select(api, MARK).await
    }

    /// Those of one addon, and of its namesakes.
    pub async fn list_of(api: &Api, addon: &AddonId) -> Result<Self, Failure> {
        Self::select(api, &format!("{MARK}={}", addon.name)).await
    }

    async fn select(api: &Api, selector: &str) -> Result<Self, Failure> {
        let read = |secret: Metadata| {
            Some((serde_json::from_str::<RevisionHeader>(secret.annotations.get(MARK)?).ok()?, secret))
        };
        let mut stored = BTreeMap::new();
        for (header, secret) in api.list_secrets(selector, Freshness::Latest).await?.into_iter().filter_map(read) {
            let key = (Reverse(header.sequence), secret_name(&header, 0));
            let time = secret.created();
            stored
                .entry(key)
                .or_insert(StoredRevision { header, time, secrets: BTreeMap::new() })
                .secrets
                .insert(secret.name, secret.uid);
        }
        Ok(Self(stored.into_values().collect()))
    }

    /// An addon's revisions, newest first. One whose writer died half-way does not count.
    pub fn of(&self, addon: &AddonId) -> Vec<&StoredRevision> {
        self.even_partial(addon).into_iter().filter(|stored| stored.secrets.len() == stored.header.parts).collect()
    }

    /// The revision of an addon's `release` or, failing that, of its manifest with other patches.
    pub fn holding(&self, addon: &AddonId, release: &Record) -> Option<&StoredRevision> {
        let alike = self.of(addon).into_iter().filter(|stored| stored.header.record.same_manifest(release));
        alike.min_by_key(|stored| !stored.header.record.same_release(release))
    }

    /// The revision of the recorded release. There is none if kOps installed that.
    pub fn current(&self, state: &AddonState) -> Option<&StoredRevision> {
        self.holding(&state.id, state.record.as_ref()?)
    }

    fn even_partial(&self, addon: &AddonId) -> Vec<&StoredRevision> {
        self.0
            .iter()
            .filter(|stored| stored.header.namespace == addon.namespace && stored.header.addon == addon.name)
            .collect()
    }

    /// Stores `release` as the addon's newest, unless it is that already.
    pub async fn store(&self, writer: &Writer, state: &AddonState, release: &Release) -> Result<(), Failure> {
        let record = &release.record;
        let packed = revision::encode(release).map_err(|error| Failure::new(Class::Malformed, error.to_string()))?;
        let (all, whole) = (self.even_partial(&state.id), self.of(&state.id));
        let replaces = match &state.record {
            Some(recorded) if recorded.same_manifest(record) => {
                match self.current(state) {
                    Some(stored) => stored.header.replaces.clone(),
                    // kOps installed it, over the newest release that we know.
                    None => whole.first().map(|stored| stored.header.record.clone()),
                }
            }
            other => other.clone(),
        };
        let header = RevisionHeader {
            version: FORMAT_VERSION,
            namespace: state.id.namespace.clone(),
            addon: state.id.name.clone(),
            sequence: all.first().map_or(1, |newest| newest.header.sequence.saturating_add(1)),
            parts: packed.len().div_ceil(PART_SIZE),
            digest: sha256(&packed),
            record: record.clone(),
            replaces,
        };
        if whole
            .first()
            .is_some_and(|newest| RevisionHeader { sequence: header.sequence, ..newest.header.clone() } == header)
        {
            return Ok(());
        }
        create(writer, &header, &packed).await
    }

    /// Whether [`trim`](Self::trim) would still delete nothing after `release` has been stored beside these.
    pub fn has_room_for(&self, addon: &AddonId, release: &Record) -> bool {
        let all = self.even_partial(addon);
        let stays =
            |it: &&StoredRevision| it.secrets.len() == it.header.parts && !it.header.record.same_manifest(release);
        all.len() < KEPT && all.iter().all(stays)
    }

    /// Deletes the revisions beyond the last three, and those that lack a part.
    pub async fn trim(&self, writer: &Writer, state: &AddonState) -> Result<(), Failure> {
        let whole = self.of(&state.id);
        let anchor = self.current(state).or(whole.first().copied()).map(|stored| &stored.header);
        let mut kept = anchor.map(|anchor| survivors(anchor, &whole)).unwrap_or_default();
        kept.extend(anchor.map(|anchor| anchor.sequence));
        for stored in self.even_partial(&state.id) {
            if !kept.contains(&stored.header.sequence) || stored.secrets.len() != stored.header.parts {
                stored.delete(writer).await?;
            }
        }
        Ok(())
    }

    /// Stores the addon's revisions once more, for its record in `namespace`. A damaged one is left behind.
    pub async fn copy_all(&self, writer: &Writer, addon: &AddonId, namespace: &str) -> Result<(), Error> {
        for stored in self.of(addon) {
            let packed = match stored.packed(writer.api()).await {
                Err(error) if error.kind() == ErrorKind::InvalidFile => continue,
                other => other?,
            };
            create(writer, &RevisionHeader { namespace: namespace.into(), ..stored.header.clone() }, &packed).await?;
        }
        Ok(())
    }

    pub async fn delete_all(&self, writer: &Writer, addon: &AddonId) -> Result<(), Failure> {
        for stored in self.even_partial(addon) {
            stored.delete(writer).await?;
        }
        Ok(())
    }
}

/// Which of the `older` revisions stay beside `newest`: first the one that a rollback leads to, then the latest.
/// A change of patches takes the place of the revision that it changes, so that it pushes no older manifest out.
fn survivors(newest: &RevisionHeader, older: &[&StoredRevision]) -> Vec<u64> {
    let mut headers: Vec<_> = older
        .iter()
        .map(|stored| &stored.header)
        .filter(|header| !header.record.same_manifest(&newest.record))
        .collect();
    headers
        .sort_by_key(|header| !newest.replaces.as_ref().is_some_and(|replaced| replaced.same_manifest(&header.record)));
    headers.iter().take(KEPT - 1).map(|header| header.sequence).collect()
}

impl StoredRevision {
    pub async fn load(&self, api: &Api) -> Result<Release, Error> {
        let release = revision::decode(&self.packed(api).await?)?;
        Ok(Release { record: self.header.record.clone(), origin: "a stored release".into(), ..release })
    }

    pub async fn prune_rules(&self, api: &Api) -> Result<Vec<PruneRule>, Error> {
        revision::decode_prune_rules(&self.packed(api).await?)
    }

    async fn packed(&self, api: &Api) -> Result<Vec<u8>, Error> {
        revision::check_version(self.header.version)?;
        let mut packed = Vec::new();
        for index in 0..self.secrets.len() {
            let name = secret_name(&self.header, index);
            let secret = api
                .object(Call::get(&secret_path(&name)))
                .await
                .map_err(|failure| failure.while_(&format!("reading the Secret {name}")))?;
            let part = secret["data"]["part"].as_str().unwrap_or_default();
            BASE64_STANDARD.decode_vec(part, &mut packed).map_err(|_| damaged("a part is not base64"))?;
        }
        if sha256(&packed) != self.header.digest {
            return Err(damaged("it does not match its digest"));
        }
        Ok(packed)
    }

    async fn delete(&self, writer: &Writer) -> Result<(), Failure> {
        for (name, uid) in &self.secrets {
            writer.delete(&secret_path(name), uid).await?;
        }
        Ok(())
    }
}

async fn create(writer: &Writer, header: &RevisionHeader, packed: &[u8]) -> Result<(), Failure> {
    for (index, part) in packed.chunks(PART_SIZE).enumerate() {
        create_part(writer, header, index, part).await?;
    }
    Ok(())
}

async fn create_part(writer: &Writer, header: &RevisionHeader, index: usize, part: &[u8]) -> Result<(), Failure> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": secret_name(header, index),
            "labels": {MARK: header.addon},
            "annotations": {MARK: json!(header).to_string(), PRUNE_ANNOTATION: "false"},
        },
        "type": MARK,
        "immutable": true,
        "data": {"part": BASE64_STANDARD.encode(part)},
    });
    match writer.send(Write::create(SECRETS, &secret, BOOKKEEPER)).await {
        // The name has the content's hash in it, so this is our own write, whose reply was lost.
        Err(failure) if failure.class == Class::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Part of the stored format: Secrets are found again by this name.
fn secret_name(header: &RevisionHeader, index: usize) -> String {
    let readable = readable(&header.addon);
    let unique = sha256(format!("{}/{}/{}", header.namespace, header.addon, header.digest).as_bytes());
    format!("channels-{readable}-{}-{}-{index}", header.sequence, &unique[..10])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(sequence: u64, hash: &str, replaces: &str) -> StoredRevision {
        let record = |hash: &str| Record { manifest_hash: hash.into(), ..Record::default() };
        let (namespace, addon, digest) = ("kube-system".into(), "DNS.example.org".into(), "ab".into());
        let header = RevisionHeader {
            version: 1,
            namespace,
            addon,
            sequence,
            parts: 1,
            digest,
            record: record(hash),
            replaces: Some(record(replaces)),
        };
        StoredRevision { header, time: 0, secrets: BTreeMap::new() }
    }

    #[test]
    fn releases_that_were_rolled_back_do_not_push_out_the_good_one() {
        let older = [stored(3, "bad-2", "good"), stored(2, "bad-1", "good"), stored(1, "good", "")];
        assert_eq!(survivors(&stored(4, "next", "good").header, &older.each_ref()), [1, 3]);
    }

    #[test]
    fn version_1_names_stay() {
        assert_eq!(secret_name(&stored(4, "", "").header, 1), "channels-dns-example-org-4-66b307c3be-1");
    }
}
