//! Each addon's last revisions, in Secrets in `kube-system`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::addon::{AddonId, AddonState};
use super::release::Release;
use super::revision::{self, FORMAT_VERSION, RevisionHeader, damaged};
use super::secrets::{append_part, create_part, delete_secrets, get_secret, part_secret, sanitised, split};
use crate::channel::{PruneRule, Record, sha256};
use crate::cluster::{Api, Class, Failure, Writer};
use crate::error::{Error, ErrorKind};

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

    /// Those of one addon, and of addons with the same name in other Namespaces.
    pub async fn list_of(api: &Api, addon: &AddonId) -> Result<Self, Failure> {
        Self::select(api, &format!("{MARK}={}", addon.name)).await
    }

    async fn select(api: &Api, selector: &str) -> Result<Self, Failure> {
        let mut revisions = BTreeMap::new();
        for secret in api.list_secrets(selector).await? {
            let Some(annotation) = secret.annotations.get(MARK) else { continue };
            let Ok(header) = serde_json::from_str::<RevisionHeader>(annotation) else { continue };
            let key = (Reverse(header.sequence), secret_name(&header, 0));
            let empty = StoredRevision { header, time: secret.created(), secrets: BTreeMap::new() };
            revisions.entry(key).or_insert(empty).secrets.insert(secret.name, secret.uid);
        }
        Ok(Self(revisions.into_values().collect()))
    }

    /// An addon's revisions, newest first. One whose writer died half-way does not count.
    pub fn of(&self, addon: &AddonId) -> Vec<&StoredRevision> {
        self.including_incomplete(addon).into_iter().filter(|stored| stored.is_complete()).collect()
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

    /// The revision to go back to, and the release that the rollback replaces.
    pub fn previous(&self, addon: &AddonState) -> Option<(&StoredRevision, Record)> {
        let recorded = addon.record.clone()?;
        let current = self.current(addon);
        // After an upgrade that never got its record, the release to go back to is the recorded one. A rollback that
        // never did is taken up again.
        if let Some(pending) = &addon.pending
            && !pending.rollback
            && addon.journal.open.is_none()
        {
            return Some((current?, pending.release()));
        }
        let is_skipped =
            |stored: &StoredRevision| addon.skip.as_ref().is_some_and(|skip| skip.names(&stored.header.record));
        let target = match current {
            Some(current) => self.holding(&addon.id, current.header.replaces.as_ref()?),
            // kOps has upgraded the addon since, so our newest revision is the previous release.
            None => self.of(&addon.id).into_iter().find(|stored| !is_skipped(stored)),
        };
        Some((target?, recorded))
    }

    /// Why there is nothing to go back to.
    pub fn no_previous(&self, addon: &AddonState) -> Error {
        let (message, hint) = match self.current(addon) {
            _ if addon.record.is_none() && addon.journal.open.is_none() => {
                ("there is no earlier revision: it is not installed", "`channels history` tells what became of it")
            }
            _ if addon.record.is_none() => {
                ("there is no earlier revision: its first install has not landed", "`channels remove` deletes it")
            }
            Some(current) if current.header.replaces.is_none() => {
                ("there is no earlier revision: this is its first release", "Publish a fixed or an earlier release")
            }
            Some(_) => (
                "no revision of the release before this one is stored: kOps installed that, or it is too old or was deleted",
                "Publish that release in the channel again",
            ),
            None => ("there is no revision to go back to, as kOps installed it", "Publish the earlier release again"),
        };
        Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(&addon.id.name)
    }

    fn including_incomplete(&self, addon: &AddonId) -> Vec<&StoredRevision> {
        self.0
            .iter()
            .filter(|stored| stored.header.namespace == addon.namespace && stored.header.addon == addon.name)
            .collect()
    }

    /// Stores `release` as the addon's newest, unless it is that already.
    pub async fn store(&self, writer: &Writer, state: &AddonState, release: &Release) -> Result<(), Failure> {
        let record = &release.record;
        let packed = revision::encode(release).map_err(|error| Failure::new(Class::Malformed, error.to_string()))?;
        let (all, complete) = (self.including_incomplete(&state.id), self.of(&state.id));
        let replaces = match &state.record {
            Some(recorded) if recorded.same_manifest(record) => {
                match self.current(state) {
                    Some(stored) => stored.header.replaces.clone(),
                    // kOps installed it, over the newest release that we know.
                    None => complete.first().map(|stored| stored.header.record.clone()),
                }
            }
            other => other.clone(),
        };
        let header = RevisionHeader {
            version: FORMAT_VERSION,
            namespace: state.id.namespace.clone(),
            addon: state.id.name.clone(),
            sequence: all.first().map_or(1, |newest| newest.header.sequence.saturating_add(1)),
            parts: split(&packed).len(),
            digest: sha256(&packed),
            record: record.clone(),
            replaces,
        };
        let is_same =
            |stored: &RevisionHeader| RevisionHeader { sequence: header.sequence, ..stored.clone() } == header;
        if complete.first().is_some_and(|newest| is_same(&newest.header)) {
            return Ok(());
        }
        create(writer, &header, &packed).await
    }

    /// Whether [`trim`](Self::trim) would still delete nothing after `release` has been stored beside these.
    pub fn has_room_for(&self, addon: &AddonId, release: &Record) -> bool {
        let all = self.including_incomplete(addon);
        let stays = |it: &&StoredRevision| it.is_complete() && !it.header.record.same_manifest(release);
        all.len() < KEPT && all.iter().all(stays)
    }

    /// Deletes the revisions beyond the last three, and those that lack a part.
    pub async fn trim(&self, writer: &Writer, state: &AddonState) -> Result<(), Failure> {
        let complete = self.of(&state.id);
        let anchor = self.current(state).or(complete.first().copied()).map(|stored| &stored.header);
        let mut kept = anchor.map(|anchor| survivors(anchor, &complete)).unwrap_or_default();
        kept.extend(anchor.map(|anchor| anchor.sequence));
        for stored in self.including_incomplete(&state.id) {
            if !kept.contains(&stored.header.sequence) || !stored.is_complete() {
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
        for stored in self.including_incomplete(addon) {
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
            let secret = get_secret(api, &name)
                .await
                .map_err(|failure| failure.while_(&format!("reading the Secret {name}")))?;
            append_part(&mut packed, &secret).map_err(|_| damaged("a part is not base64"))?;
        }
        if sha256(&packed) != self.header.digest {
            return Err(damaged("it does not match its digest"));
        }
        Ok(packed)
    }

    async fn delete(&self, writer: &Writer) -> Result<(), Failure> {
        delete_secrets(writer, &Vec::from_iter(self.secrets.clone())).await
    }

    fn is_complete(&self) -> bool {
        self.secrets.len() == self.header.parts
    }
}

async fn create(writer: &Writer, header: &RevisionHeader, packed: &[u8]) -> Result<(), Failure> {
    for (index, part) in split(packed).enumerate() {
        let mut secret = part_secret(&secret_name(header, index), MARK, &header.addon, part);
        secret["metadata"]["annotations"][MARK] = json!(header).to_string().into();
        secret["immutable"] = true.into();
        create_part(writer, &secret).await?;
    }
    Ok(())
}

/// Part of the stored format: Secrets are found again by this name.
fn secret_name(header: &RevisionHeader, index: usize) -> String {
    let addon = sanitised(&header.addon);
    let unique = sha256(format!("{}/{}/{}", header.namespace, header.addon, header.digest).as_bytes());
    format!("channels-{addon}-{}-{}-{index}", header.sequence, &unique[..10])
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
