//! The pipeline from releases to their records.
//!
//! [`waves`] takes the due addons in the order of their dependencies. For each wave, [`pipeline`] has [`plan`] make the
//! change sets and `apply` carry them out, and then prunes, waits and records. [`revert`] goes back to a revision.

mod apply;
pub(crate) mod nodes;
pub(crate) mod pipeline;
mod pki;
pub(crate) mod plan;
pub(crate) mod replace_pods;
pub(crate) mod revert;
mod unblock;
pub(crate) mod waves;
