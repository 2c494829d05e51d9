//! From a step's target to its [`Intent`](crate::engine::model::Intent): the release, the prune rules and the journal
//! entry. It only reads.

mod intents;
pub(crate) mod revision;
pub(crate) mod undo;

pub(crate) use self::intents::{intent, of_offers};
