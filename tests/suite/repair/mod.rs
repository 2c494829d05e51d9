//! Upgrades of objects with a past.

mod histories;
mod immutable;
mod leftovers;
mod others;
pub mod pasts;
mod restored;
mod restraint;
mod staying;
mod versions;
