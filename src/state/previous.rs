//! Which revision a rollback leads to.

use super::addon::AddonState;
use super::revisions::{Revisions, StoredRevision};
use crate::channel::Record;
use crate::error::{Error, ErrorKind};

impl Revisions {
    /// The revision to go back to, and the release that is left by it.
    pub fn previous(&self, addon: &AddonState) -> Option<(&StoredRevision, Record)> {
        let recorded = addon.record.clone()?;
        let current = self.current(addon);
        // After an upgrade that never got its record, the release to go back to is the recorded one. A rollback that
        // never did is taken up again.
        if let Some(pending) =
            addon.pending.as_ref().filter(|pending| !pending.rollback && addon.journal.open.is_none())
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
                "no revision of the release before this one is stored: kOps installed that, or it is too old",
                "Publish that release in the channel again",
            ),
            None => ("there is no revision to go back to, as kOps installed it", "Publish the earlier release again"),
        };
        Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(&addon.id.name)
    }
}
