//! Finding out which objects an installed addon has: by its revisions, else by its channel, else by kOps' label.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::journal;
use super::scope::drop_stray_namespaces;
use crate::channel::{ADDON_LABEL, Addon, PruneRule, Record, blank_channel};
use crate::engine::model::{AddonState, Context, Offer, Provenance, Release};
use crate::engine::rules::inventory::{Inventory, InventorySources};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::state::{Journal, JournalEntry, Revisions, StoredRevision, Verb};

/// A record may name a store that is long gone, and a prune may be waiting for the answer.
const OLD_CHANNEL_DEADLINE: Duration = Duration::from_secs(5);

/// How much to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// The recorded release, and one that is on its way in.
    Releases,
    /// If neither is known, also every kind for the addon's label. It is an error if that finds nothing either.
    Labels,
    /// Also the older revisions.
    History,
}

/// `offer` is what the addon's channel has now, if that has been read.
pub(crate) async fn of(
    cx: &Context,
    addon: &AddonState,
    offer: Option<&Offer>,
    depth: Depth,
) -> Result<Inventory, Error> {
    let revisions = revisions_or_warn(cx).await?;
    let mut sources = InventorySources::default();
    if let Some(record) = &addon.record {
        sources.recorded = find(cx, &revisions, addon, offer, record, &mut sources.unread).await?;
    }
    if addon.journal.open.is_some() || depth == Depth::History {
        let Journal { head, body, .. } = journal::load(cx, &addon.id).await?;
        let is_arriving =
            |entry: &JournalEntry| entry.verb == Verb::Install || entry.is_upgrade() || addon.record.is_none();
        sources.pending = head.open.filter(is_arriving).map(|_| body.work.release);
        sources.earlier.extend(body.inventory);
    }
    if addon.journal.open.is_none()
        && let Some(note) = &addon.pending
    {
        sources.pending = find(cx, &revisions, addon, offer, &note.release(), &mut sources.unread).await?;
    }
    if depth >= Depth::Labels && sources.recorded.is_none() && sources.pending.is_none() {
        sources.labelled = match labelled(cx, &addon.id.name).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !sources.earlier.is_empty() => Vec::new(),
            other => other?,
        };
    }
    if depth == Depth::History {
        for stored in revisions.of(&addon.id) {
            if !is_recorded(addon, stored)
                && let Some(mut release) = load(cx, stored).await?
            {
                drop_stray_namespaces(cx, vec![&mut release]).await;
                sources.earlier.extend(release.ids().cloned());
            }
        }
    }
    drop_stray_namespaces(cx, sources.recorded.iter_mut().chain(&mut sources.pending).collect()).await;
    Ok(Inventory::of(sources))
}

/// The recorded release and one that is on its way in. It is empty unless all of those are known.
pub(crate) async fn releases(cx: &Context, addon: &AddonState, offer: Option<&Offer>) -> Result<Vec<Release>, Error> {
    let Some(record) = &addon.record else { return Ok(Vec::new()) };
    let revisions = revisions_or_warn(cx).await?;
    let mut releases = vec![find(cx, &revisions, addon, offer, record, &mut None).await?];
    if addon.journal.open.is_some() {
        releases.push(Some(journal::load(cx, &addon.id).await?.body.work.release));
    } else if let Some(note) = &addon.pending {
        releases.push(find(cx, &revisions, addon, offer, &note.release(), &mut None).await?);
    }
    let mut releases: Vec<_> = releases.into_iter().collect::<Option<_>>().unwrap_or_default();
    drop_stray_namespaces(cx, releases.iter_mut().collect()).await;
    Ok(releases)
}

/// As [`journal::revisions`], but it warns if Secrets cannot be read.
async fn revisions_or_warn(cx: &Context) -> Result<Arc<Revisions>, Error> {
    match cx.revisions().await {
        Err(failure) if failure.is_unreadable() => {
            cx.warn(format!("going on without the stored revisions: {}", failure.message));
            Ok(Arc::default())
        }
        other => other.map_err(|failure| failure.while_("listing revisions")),
    }
}

/// The addon's release `wanted`, if a revision has it or the channel still offers it. If the channel cannot be read
/// for now, the cause is put in `unread`.
async fn find(
    cx: &Context,
    revisions: &Revisions,
    addon: &AddonState,
    offer: Option<&Offer>,
    wanted: &Record,
    unread: &mut Option<Error>,
) -> Result<Option<Release>, Error> {
    if let Some(stored) = revisions.holding(&addon.id, wanted)
        && let Some(release) = load(cx, stored).await?
    {
        return Ok(Some(release));
    }
    let is_wanted = |entry: &Addon| entry.fault.is_none() && entry.record().same_manifest(wanted);
    let from_channel = async {
        let entry = match offer.map(|offer| &offer.addon) {
            Some(entry) if is_wanted(entry) || addon.is_of(&entry.name, &entry.record()) => Some(entry.clone()),
            _ => entry_in_own_channel(cx, addon).await?,
        };
        let Some(entry) = entry.filter(is_wanted) else { return Ok(None) };
        match cx.release(&entry, true).await {
            Err(error) if error.is_outage() => Err(error),
            other => Ok(other.ok()),
        }
    };
    Ok(from_channel.await.unwrap_or_else(|error| {
        *unread = Some(error);
        None
    }))
}

pub(crate) async fn load(cx: &Context, stored: &StoredRevision) -> Result<Option<Release>, Error> {
    unless_damaged(cx, stored, stored.load(&cx.api).await)
}

/// Whether `release` is known to have just the objects of the recorded one, and so differs only in name or in comments.
pub(crate) async fn has_same_objects(cx: &Context, addon: &AddonState, release: &Release) -> bool {
    let Ok(revisions) = cx.revisions().await else { return false };

    let Some(stored) = revisions.current(addon).filter(|stored| is_recorded(addon, stored)) else { return false };
    let Ok(recorded) = stored.load(&cx.api).await else { return false };
    let objects =
        |release: &Release| -> BTreeMap<_, _> { release.applied().map(|it| (it.id.key(), it.value())).collect() };
    objects(&recorded) == objects(release)
}

fn is_recorded(addon: &AddonState, stored: &StoredRevision) -> bool {
    addon.record.as_ref().is_some_and(|record| record.same_release(&stored.header.record))
}

/// The prune rules of the recorded release. There are none if it has no revision.
pub(crate) async fn recorded_prune_rules(cx: &Context, addon: &AddonState) -> Result<Vec<PruneRule>, Error> {
    let revisions = journal::revisions(cx).await?;
    let Some(stored) = revisions.current(addon) else { return Ok(Vec::new()) };
    Ok(unless_damaged(cx, stored, stored.prune_rules(&cx.api).await)?.unwrap_or_default())
}

/// A damaged revision must not make an addon impossible to look at or to remove.
fn unless_damaged<T>(cx: &Context, stored: &StoredRevision, read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidFile | ErrorKind::NotFound) => {
            let addon = &stored.header.addon;
            cx.warn(format!("addon {addon}: going on without the stored objects of a release: {}", error.message()));
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The addon's entry in the channel that it came from. It is `None` if that channel no longer lists it, or is gone.
pub(crate) async fn entry_in_own_channel(cx: &Context, addon: &AddonState) -> Result<Option<Addon>, Error> {
    Ok(own_channel(cx, addon).await?.and_then(|all| all.iter().find(|entry| entry.name == addon.id.name).cloned()))
}

/// What the channel that the addon came from offers now. It is `None` if that channel may be gone for good.
pub(crate) async fn own_channel(cx: &Context, addon: &AddonState) -> Result<Option<Arc<[Addon]>>, Error> {
    let Some(channel) = addon.source() else { return Ok(None) };
    let read = async {
        let fetch = timeout(OLD_CHANNEL_DEADLINE, cx.sources.fetch_or_flaw(&channel));
        let Ok(fetched) = cx.api.unless_cancelled(fetch).await? else { return Ok(None) };
        match fetched {
            Ok(Ok(fetched)) => Ok(Some(fetched.select(cx.server_version().await?).addons.into())),
            // Under kOps, people retired a channel by emptying it.
            Ok(Err(flaw)) if flaw == blank_channel() => Ok(None),
            Ok(Err(flaw)) => Err(flaw.into_error(&channel.to_string())),
            Err(error) if may_be_mended(&error) => Err(error),
            Err(_) => Ok(None),
        }
    };
    cx.recorded_channels.get(addon.channel().into(), Box::pin(read)).await
}

/// Whether a channel that cannot be read is still there. Old clusters have records of stores that are gone or deny
/// access, and those must not hold up every deletion for ever.
pub(crate) fn may_be_mended(error: &Error) -> bool {
    error.is_outage() || matches!(error.kind(), ErrorKind::Signature | ErrorKind::InvalidFile)
}

/// Where the addon's objects came from, as it was before this pass began to write.
pub(crate) async fn provenance(cx: &Context, addon: &AddonState) -> Result<Provenance, Error> {
    let (journal, revisions) = tokio::join!(journal::load_whole(cx, addon), cx.revisions());
    let journal = journal?;
    // A journal that has moved or been restored is younger than its entries.
    let first_write = journal.entries().map(|entry| entry.time).chain(journal.created()).min();
    let since = match revisions {
        Ok(revisions) if revisions.of(&addon.id).is_empty() && journal.created().is_none() => None,
        Ok(_) => first_write,
        // Without access to Secrets, no object can be shown to be older.
        Err(_) => Some(i64::MIN),
    };
    Ok(Provenance { since, written: journal.body.inventory.iter().map(ObjectRef::key).collect() })
}

async fn labelled(cx: &Context, addon: &str) -> Result<Vec<ObjectRef>, Error> {
    let selector = format!("{ADDON_LABEL}={addon}");
    let found = cx.discovery.labelled(&cx.api, ADDON_LABEL, &[addon]).await;
    let (objects, silent) = found.map_err(|failure| failure.while_(&format!("listing what is labelled {selector}")))?;
    for version in silent {
        cx.warn(format!("{version} does not answer, so objects of its kinds were not looked for"));
    }
    if objects.is_empty() {
        let message = format!(
            "its objects are unknown: it has no revision, its channel no longer has the installed release, \
             and nothing is labelled {selector}"
        );
        let hint = "`channels apply channel --reapply` adopts an addon that a channel offers";
        return Err(Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(addon));
    }
    Ok(objects.into_iter().map(|(id, _)| id).collect())
}
