//! From change sets to their outcome.
//!
//! For each wave of addons, the [`pipeline`] has `begin` write the journals and `apply` the objects. It then prunes and
//! records. [`removal`] is the same for an addon that is to go. [`bookkeeping`] has the steps that need no release.

mod apply;
mod begin;
pub(crate) mod bookkeeping;
pub(crate) mod canary_pods;
mod controllers;
mod give_back;
pub(crate) mod journal;
pub(crate) mod nodes;
pub(crate) mod pass;
pub(crate) mod pipeline;
pub(crate) mod pki;
pub(crate) mod postponed;
mod put_back;
pub(crate) mod removal;
pub(crate) mod replace_pods;
mod stuck_pods;
mod unblock;
