//! Which objects does the addon have?

use std::collections::HashSet;

use crate::engine::model::{AddonState, Release, Survey};
use crate::error::Error;
use crate::identity::ObjectRef;

/// What could be found out about an addon's objects.
#[derive(Default)]
pub(crate) struct InventorySources {
    /// The release of an upgrade or rollback that began and has not ended.
    pub pending: Option<Release>,
    pub recorded: Option<Release>,
    /// What its older revisions declare.
    pub earlier: Vec<ObjectRef>,
    /// What carries its label.
    pub labelled: Vec<ObjectRef>,
    /// Why a release is missing here that may be found later.
    pub unread: Option<Error>,
}

/// An addon's objects. No object is in more than one of the lists.
pub(crate) struct Inventory {
    /// The release that its objects should match now, if that is known.
    pub release: Option<Release>,
    /// What that release declares, or else what carries the addon's label.
    pub current: Vec<ObjectRef>,
    /// What an unfinished upgrade drops, and a rollback would need again.
    pub outgoing: Vec<ObjectRef>,
    /// What only older releases had. It may exist still.
    pub dropped: Vec<ObjectRef>,
    /// Why its release is unknown for now, as when its store has an outage.
    pub unread: Option<Error>,
}

impl Inventory {
    pub fn of(InventorySources { pending, recorded, earlier, labelled, unread }: InventorySources) -> Self {
        let ids = |release: &Release| release.ids().cloned().collect::<Vec<_>>();
        let recorded_ids = recorded.as_ref().map(ids).unwrap_or_default();
        let release = pending.or(recorded);
        let mut seen = HashSet::new();
        let mut unseen = |ids: Vec<ObjectRef>| ids.into_iter().filter(|id| seen.insert(id.key())).collect();
        // Controllers copy labels onto their own objects, so labelled objects count only if no manifest is known.
        let current = unseen(release.as_ref().map_or(labelled, ids));
        Self { release, current, outgoing: unseen(recorded_ids), dropped: unseen(earlier), unread }
    }

    /// What no other addon may delete.
    pub fn in_use(&self) -> impl Iterator<Item = &ObjectRef> {
        self.current.iter().chain(&self.outgoing)
    }
}

/// If the addon has moved to another Namespace, returns that Namespace, whose record now owns the objects.
///
/// If there are two records and no channel offers the addon, it is unknown which is the old one. Each then counts as
/// moved to the other, so the objects are deleted only when the last record is removed.
pub(crate) fn moved_to<'a>(addon: &AddonState, recorded: &'a [AddonState], survey: &'a Survey) -> Option<&'a str> {
    let record = addon.record.as_ref()?;
    let is_elsewhere = |namespace: &&str| *namespace != addon.id.namespace;
    match survey.offers.iter().find(|offer| addon.is_of(&offer.addon.name, &offer.addon.record())) {
        Some(offer) => Some(offer.addon.namespace.as_str()).filter(is_elsewhere),
        None => {
            let twins = recorded.iter().filter(|other| other.is_of(&addon.id.name, record));
            twins.map(|other| other.id.namespace.as_str()).find(is_elsewhere)
        }
    }
}
