//! Storing journals: each in one Secret in `kube-system`, which is replaced only if its resourceVersion is unchanged.
//!
//! The body is gzipped JSON. What does not fit goes in further Secrets, which are written first and never change.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::addon::AddonId;
use super::journal::{Journal, JournalBody, JournalHeader, StoredJournal};
use super::journal_entry::Head;
use super::secrets::{append_part, create_part, get_secret, pack, part_secret, sanitised, secret_path, split, unpack};
use crate::channel::sha256;
use crate::cluster::{Api, Class, Failure, Freshness, Lock, Metadata, SECRETS, Write, Writer, optional};
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;

const FORMAT_VERSION: u32 = 1;
/// The label of a journal's Secrets, the annotation with its header, and their type.
const MARK: &str = "channels/journal";
/// This label lets a pass list only what it may have to finish.
const UNFINISHED: &str = "channels/unfinished";

/// What one listing tells of all unfinished journals.
#[derive(Default)]
pub(crate) struct Unfinished {
    pub heads: HashMap<AddonId, Head>,
    /// The names and UIDs of parts whose writer died before a journal referred to them, or before it deleted them.
    pub stale_secrets: Vec<(String, String)>,
    /// Whether a broken Secret has failed the listing, so that each journal has to be asked for by name.
    pub is_unlisted: bool,
}

impl Unfinished {
    pub async fn list(api: &Api, freshness: Freshness) -> Result<Self, Failure> {
        let cached = if freshness == Freshness::Cached { list_from_cache(api).await? } else { None };
        let secrets = match cached {
            Some(secrets) => secrets,
            None => api.list_secrets(UNFINISHED).await?,
        };
        let (heads, parts): (Vec<_>, Vec<_>) =
            secrets.into_iter().partition(|secret| secret.annotations.contains_key(MARK));
        let headers: Vec<_> = heads.iter().filter_map(|secret| read_header(secret).ok()).collect();
        let in_use: Vec<_> = headers.iter().flat_map(part_names).collect();
        // A journal that cannot be read may be from a later release, and could refer to any of the parts.
        let is_orphan = |part: &Metadata| {
            headers.len() == heads.len() && part.labels.contains_key(MARK) && !in_use.contains(&part.name)
        };
        let stale_secrets = parts.into_iter().filter(is_orphan).map(|part| (part.name, part.uid)).collect();
        let heads = headers.into_iter().map(|header| (AddonId::new(&header.namespace, &header.addon), header.head));
        Ok(Self { heads: heads.collect(), stale_secrets, is_unlisted: false })
    }
}

/// The Secrets of unfinished journals, if the server's cache has every write to a journal. A cache can stand still, as
/// it does for half a minute after a Secret could not be decrypted. A pass would then find nothing left to do.
async fn list_from_cache(api: &Api) -> Result<Option<Vec<Metadata>>, Failure> {
    let (cached, last_write) = tokio::join!(api.list_cached_secrets(UNFINISHED), Lock::last_journal_write(api));
    Ok(match (cached?, last_write) {
        (Some((secrets, reached)), Some(last_write)) if reached >= last_write => Some(secrets),
        _ => None,
    })
}

impl Journal {
    /// The head alone. It is `None` if the addon has no journal that can be read.
    pub async fn load_head(api: &Api, id: &AddonId) -> Result<Option<Head>, Failure> {
        let secret = api.metadata(&secret_path(&secret_name(id))).await?;
        Ok(secret.and_then(|secret| read_header(&secret).ok()).map(|header| header.head))
    }

    /// The addon's journal, which is empty if it has none. A damaged one is empty too, and comes with a warning.
    pub async fn load(api: &Api, id: &AddonId) -> Result<(Self, Option<&'static str>), Error> {
        let read = async |name: String| match optional(get_secret(api, &name).await) {
            // A corrupt Secret cannot be replaced either, so saving the journal will report the cause.
            Err(failure) if failure.class == Class::Corrupt => Ok(None),
            other => other.map_err(|failure| failure.while_("reading the journal")),
        };
        let mut journal = Self::new(id.clone());
        let Some(secret) = read(secret_name(id)).await? else { return Ok((journal, None)) };
        let metadata = Metadata::of(&secret)?;
        let header = match read_header(&metadata) {
            Err(BadHeader::LaterVersion(version)) => {
                let message =
                    format!("its journal has format version {version}, and this release reads {FORMAT_VERSION}");
                return Err(Error::new(ErrorKind::InvalidFile, message)
                    .with_hint("Use the newer release of channels that wrote it"));
            }
            Err(BadHeader::Damaged) => journal.header(String::new(), 1),
            Ok(header) => header,
        };
        let mut packed = Vec::new();
        // The digest shows whether a part was missing or damaged.
        _ = append_part(&mut packed, &secret);
        for name in part_names(&header) {
            let Some(part) = read(name).await? else { break };
            _ = append_part(&mut packed, &part);
        }
        let text = if sha256(&packed) == header.digest { unpack(&packed) } else { None };
        let body = text.and_then(|text| serde_json::from_slice::<JournalBody>(&text).ok());
        let damage =
            body.is_none().then_some("its journal is damaged, so its history and any unfinished work in it are lost");
        if let Some(mut body) = body {
            body.ways_back.extend(body.displaced.take());
            (journal.head, journal.body) = (header.head.clone(), body);
        }
        journal.stored = Some(StoredJournal::new(metadata, header));
        Ok((journal, damage))
    }

    /// Fails with a conflict if somebody else has changed the journal since it was read.
    pub async fn save(&mut self, writer: &Writer) -> Result<(), Failure> {
        let text = serde_json::to_vec(&self.body);
        let packed = text
            .map_err(Into::into)
            .and_then(|text| pack(&text))
            .map_err(|error| Failure::new(Class::Malformed, error.to_string()))?;
        let parts: Vec<_> = split(&packed).collect();
        let header = self.header(sha256(&packed), parts.len());
        for (name, part) in part_names(&header).zip(&parts[1..]) {
            create_part(writer, &self.secret(&name, part)).await?;
        }
        let outdated =
            self.stored.as_ref().map(|stored| stored.header.clone()).filter(|old| old.digest != header.digest);
        self.put(writer, header, parts[0]).await?;
        if let Some(outdated) = outdated {
            delete_parts(writer, &outdated).await?;
        }
        Ok(())
    }

    /// Writes the journal's own Secret. If another process has only added rechecks, it keeps those and retries.
    async fn put(&mut self, writer: &Writer, mut header: JournalHeader, part: &[u8]) -> Result<(), Failure> {
        let name = secret_name(&self.id);
        for _ in 0..3 {
            let mut secret = self.secret(&name, part);
            secret["metadata"]["annotations"][MARK] = json!(header).to_string().into();
            let write = match &self.stored {
                None => Write::create(SECRETS, &secret, BOOKKEEPER),
                Some(stored) => {
                    secret["metadata"]["resourceVersion"] = stored.resource_version.as_str().into();
                    Write::replace(&secret_path(&name), &secret, BOOKKEEPER)
                }
            };
            let current = match writer.send_and_read(write).await {
                Err(failure) if matches!(failure.class, Class::Conflict | Class::AlreadyExists) => {
                    writer.api().metadata(&secret_path(&name)).await?.ok_or(failure)?
                }
                other => other?,
            };
            let Ok(theirs) = read_header(&current) else { break };
            let without_rechecks = |header: &JournalHeader| JournalHeader {
                head: Head { rechecks: [].into(), ..header.head.clone() },
                ..header.clone()
            };
            // After a conflict it may still be our own write, whose reply was lost.
            let is_ours = theirs == header;
            let only_rechecks_differ =
                self.stored.as_ref().is_some_and(|old| without_rechecks(&old.header) == without_rechecks(&theirs));
            if !is_ours && !only_rechecks_differ {
                break;
            }
            self.head.rechecks.extend(&theirs.head.rechecks);
            header.head.rechecks.clone_from(&self.head.rechecks);
            writer.note_journal_write(&current);
            self.stored = Some(StoredJournal::new(current, theirs));
            if is_ours {
                return Ok(());
            }
        }
        Err(Failure::new(Class::Conflict, "another process has changed the journal meanwhile"))
    }

    /// Deletes it, unless somebody else has changed it since it was read.
    pub async fn delete(&mut self, writer: &Writer) -> Result<(), Failure> {
        let Some(StoredJournal { uid, resource_version, header, .. }) = self.stored.take() else { return Ok(()) };
        let seen = Metadata { uid, resource_version, ..Metadata::default() };
        if writer.delete_unchanged(&secret_path(&secret_name(&self.id)), &seen).await? {
            delete_parts(writer, &header).await?;
        }
        Ok(())
    }

    fn header(&self, digest: String, parts: usize) -> JournalHeader {
        let AddonId { namespace, name: addon } = self.id.clone();
        JournalHeader { version: FORMAT_VERSION, namespace, addon, digest, parts, head: self.head.clone() }
    }

    fn secret(&self, name: &str, part: &[u8]) -> Value {
        let mut secret = part_secret(name, MARK, &self.id.name, part);
        if self.head.is_listed() {
            secret["metadata"]["labels"][UNFINISHED] = "true".into();
        }
        secret
    }
}

impl StoredJournal {
    fn new(secret: Metadata, header: JournalHeader) -> Self {
        Self { created: secret.created(), uid: secret.uid, resource_version: secret.resource_version, header }
    }
}

enum BadHeader {
    LaterVersion(u64),
    Damaged,
}

fn read_header(secret: &Metadata) -> Result<JournalHeader, BadHeader> {
    let header: Value =
        secret.annotations.get(MARK).and_then(|text| serde_json::from_str(text).ok()).ok_or(BadHeader::Damaged)?;
    match header["version"].as_u64() {
        Some(version) if version > FORMAT_VERSION.into() => Err(BadHeader::LaterVersion(version)),
        _ => serde_json::from_value(header).map_err(|_| BadHeader::Damaged),
    }
}

async fn delete_parts(writer: &Writer, header: &JournalHeader) -> Result<(), Failure> {
    for name in part_names(header) {
        if let Some(part) = writer.api().metadata(&secret_path(&name)).await? {
            writer.delete(&secret_path(&name), &part.uid).await?;
        }
    }
    Ok(())
}

/// Part of the stored format, as are the names of the parts.
fn secret_name(id: &AddonId) -> String {
    let unique = sha256(format!("{}/{}", id.namespace, id.name).as_bytes());
    format!("channels-journal-{}-{}", sanitised(&id.name), &unique[..10])
}

/// All but the first, which is in the journal's own Secret.
fn part_names(header: &JournalHeader) -> impl Iterator<Item = String> + use<> {
    let stem = secret_name(&AddonId::new(&header.namespace, &header.addon));
    let stem = format!("{stem}-{}", header.digest.get(..10).unwrap_or_default());
    // No real journal has more parts, and a damaged header must not make this endless.
    (1..header.parts.min(300)).map(move |index| format!("{stem}-{index}"))
}
