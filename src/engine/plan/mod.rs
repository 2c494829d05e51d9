//! From intents to change sets, by dry runs. It writes nothing, and a change set is never edited afterwards.

mod canary_nodes;
mod change_sets;
pub(crate) mod drift;
mod inputs;
mod partial;
mod refusals;

pub(crate) use self::change_sets::{Purpose, change_sets};
