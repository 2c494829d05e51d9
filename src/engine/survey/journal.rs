//! Reading an addon's journal, with what other programs have done to the addon since it was written.

use std::sync::Arc;

use crate::cluster::{Class, Freshness, each};
use crate::engine::model::{AddonId, AddonState, Context};
use crate::error::{Error, ErrorKind};
use crate::state::{ANOTHER_PROGRAM, Journal, JournalEntry, Phase, Revisions, Unfinished, Verb, records};

/// What is unfinished, as far as the cluster and this call know. It is no error if Secrets may not be read.
pub(crate) async fn unfinished(cx: &Context, freshness: Freshness) -> Result<Unfinished, Error> {
    let mut unfinished = match Unfinished::list(&cx.api, freshness).await {
        Err(failure) if failure.class == Class::Forbidden => Unfinished::default(),
        Err(failure) if failure.class == Class::Corrupt => {
            let error =
                failure.while_("no Secrets can be listed, so no earlier release can be stored or rolled back to");
            cx.warn(error.to_string());
            Unfinished { is_unlisted: true, ..Unfinished::default() }
        }
        other => other.map_err(|failure| failure.while_("listing the unfinished journals"))?,
    };
    unfinished.heads.extend(cx.unsaved().values().map(|journal| (journal.id.clone(), journal.head.clone())));
    unfinished.heads.retain(|_, head| head.is_listed());
    Ok(unfinished)
}

/// Gives each of `addons` the head of its journal, and takes that out of `unfinished`.
pub(super) async fn assign_heads(
    cx: &Context,
    unfinished: &mut Unfinished,
    addons: Vec<&mut AddonState>,
) -> Result<(), Error> {
    if unfinished.is_unlisted {
        let ids: Vec<_> = addons.iter().map(|addon| addon.id.clone()).collect();
        for (id, head) in ids.iter().zip(each(cx.api.concurrency(), &ids, |id| Journal::load_head(&cx.api, id)).await) {
            match head {
                Ok(Some(head)) => _ = unfinished.heads.entry(id.clone()).or_insert(head),
                Err(failure) if !failure.is_unreadable() => return Err(failure.while_("reading a journal")),
                _ => {}
            }
        }
    }
    for addon in addons {
        addon.journal = unfinished.heads.remove(&addon.id).unwrap_or_default();
    }
    Ok(())
}

/// Every addon that is recorded or held, or whose journal is unfinished.
pub(crate) async fn all_addons(cx: &Context) -> Result<Vec<AddonState>, Error> {
    let (recorded, unfinished) = tokio::join!(records::all(&cx.api), unfinished(cx, Freshness::Latest));
    let (mut addons, mut unfinished) = (recorded?, unfinished?);
    assign_heads(cx, &mut unfinished, addons.iter_mut().collect()).await?;
    let mut heads = unfinished.heads;
    heads.retain(|_, head| head.is_unfinished());
    addons.extend(heads.into_iter().map(|(id, journal)| AddonState { id, journal, ..AddonState::default() }));
    addons.sort_by(|one, other| (&one.id.namespace, &one.id.name).cmp(&(&other.id.namespace, &other.id.name)));
    Ok(addons)
}

/// The addon that a person calls `NAME` or `NAMESPACE/NAME`.
pub(crate) async fn find_addon(cx: &Context, name: &str) -> Result<AddonState, Error> {
    records::pick(all_addons(cx).await?, name)
}

/// The journal as it is stored. Without access to Secrets it is empty, and the first attempt to save it warns.
pub(crate) async fn load(cx: &Context, id: &AddonId) -> Result<Journal, Error> {
    if let Some(journal) = cx.unsaved().get(id) {
        return Ok(journal.clone());
    }
    match Journal::load(&cx.api, id).await {
        Ok((journal, damage)) => {
            if let Some(damage) = damage {
                cx.warn(format!("addon {id}: {damage}"));
            }
            Ok(journal)
        }
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(Journal::new(id.clone())),
        Err(error) => Err(error),
    }
}

/// The stored revisions. Without access to Secrets there are none.
pub(crate) async fn revisions(cx: &Context) -> Result<Arc<Revisions>, Error> {
    match cx.revisions().await {
        Err(failure) if failure.is_unreadable() => Ok(Arc::default()),
        other => other.map_err(|failure| failure.while_("listing revisions")),
    }
}

/// The journal, with an entry for each release that kOps or release 0.1.0 has installed without writing one.
pub(crate) async fn load_whole(cx: &Context, addon: &AddonState) -> Result<Journal, Error> {
    let (journal, revisions) = tokio::join!(load(cx, &addon.id), revisions(cx));
    let (mut journal, revisions) = (journal?, revisions?);
    if journal.head.open.is_some() {
        return Ok(journal);
    }
    let Some(record) = &addon.record else { return Ok(journal) };
    let landed = |journal: &Journal| JournalEntry {
        revision: journal.next_revision(),
        time: cx.api.now(),
        by: ANOTHER_PROGRAM.into(),
        phase: Phase::Landed,
        ..JournalEntry::default()
    };
    let last_time = journal.entries().last().map_or(i64::MIN, |entry| entry.time);
    for stored in revisions.of(&addon.id).into_iter().rev() {
        let to = stored.header.record.clone();
        if stored.time < last_time || journal.entries().any(|entry| entry.to.same_release(&to)) {
            continue;
        }
        let release = match stored.load(&cx.api).await {
            Err(error) if error.is_retryable() => return Err(error),
            other => other.unwrap_or_default(),
        };
        journal.add_to_inventory(release.ids());
        let from = stored.header.replaces.clone();
        journal.keep(Some(JournalEntry { time: stored.time, from, to, images: release.images(), ..landed(&journal) }));
    }
    let last = journal.entries().rfind(|entry| entry.phase == Phase::Landed).filter(|entry| entry.verb != Verb::Remove);
    if last.is_none_or(|last| !last.to.same_release(record)) {
        let known = journal.entries().rfind(|entry| entry.to.same_release(record));
        let images = known.map(|entry| entry.images.clone()).unwrap_or_default();
        let from = last.map(|last| last.to.clone());
        journal.keep(Some(JournalEntry { from, to: record.clone(), images, ..landed(&journal) }));
    }
    Ok(journal)
}
