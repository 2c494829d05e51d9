//! Upgrades of objects with a past.

mod histories;
mod immutable;
mod leftovers;
mod pasts;
mod restraint;
mod versions;
mod workloads;
