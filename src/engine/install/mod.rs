//! From what is due to its record.
//!
//! A pass keeps an [`agenda`], takes a [`turn`] with the lock, and does its [`waits`] between turns. In a turn,
//! [`recover`] first brings the journals up to date, and [`intents`] says what each addon is to go to. For each wave of
//! addons, the [`pipeline`] has [`plan`] make the change sets, `begin` write the journals, and `apply` the objects. It
//! then prunes and records. [`removal`] is the same for an addon that is to go. A [`canary`] comes between a
//! release's first apply and its prune.

pub(crate) mod agenda;
mod apply;
mod begin;
pub(crate) mod canary;
mod circumstances;
mod clearance;
pub(crate) mod drift;
pub(crate) mod intents;
pub(crate) mod journal;
mod judge;
pub(crate) mod nodes;
pub(crate) mod pass;
pub(crate) mod pipeline;
mod pki;
pub(crate) mod plan;
mod put_back;
pub(crate) mod recover;
pub(crate) mod removal;
pub(crate) mod replace_pods;
pub(crate) mod turn;
mod unblock;
mod undo;
pub(crate) mod waits;
