//! The decisions about objects, as plain functions of data: nothing here is async or has a client.
//!
//! | Question | Answer |
//! | --- | --- |
//! | Can this refusal be cured, and by what? | [`refusal::cure`] |
//! | May this object be deleted, and would data go with it? | [`deletion::judge`], and [`kinds::data_lost_with`] |
//! | May another channel take the addon over? | [`channel_conflict::conflict`] |
//! | Has this object drifted? | [`drift::has_drifted`] |
//! | Which objects does the addon have? | [`inventory::Inventory::of`] |
//! | Whose pods miss a change of configuration? | [`configuration::unread`] |
//! | What is risky about a change? | [`risks::of_change`] |

pub(crate) mod autoscaling;
pub(crate) mod backends;
pub(crate) mod channel_conflict;
pub(crate) mod configuration;
pub(crate) mod deletion;
pub(crate) mod drift;
pub(crate) mod inventory;
pub(crate) mod kinds;
pub(crate) mod order;
pub(crate) mod placement;
pub(crate) mod recreation;
pub(crate) mod refusal;
pub(crate) mod risks;
pub(crate) mod stored_versions;
#[cfg(test)]
mod tests;
