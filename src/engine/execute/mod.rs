//! From change sets to their outcome.
//!
//! For each wave of addons, the [`pipeline`] has `begin` write the journals and `apply` the objects. It then prunes and
//! records. [`removal`] is the same for an addon that is to go. [`bookkeeping`] has the steps that need no release.

mod apply;
mod begin;
pub(crate) mod bookkeeping;
pub(crate) mod nodes;
pub(crate) mod pipeline;
pub(crate) mod pki;
pub(crate) mod pods;
pub(crate) mod postponed;
pub(crate) mod removal;
pub(crate) mod replace_pods;
mod restore;
mod unblock;

use crate::engine::model::{ApplyOptions, Survey};
use crate::engine::survey::Locked;

/// What every step under the lock needs.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub locked: &'a Locked,
    pub survey: &'a Survey,
    pub options: &'a ApplyOptions,
}
