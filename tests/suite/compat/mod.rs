//! What kOps' `channels` does and its users rely on, and where we differ on purpose.

mod command_line;
mod due;
mod interval;
mod locations;
mod manifests;
mod nodes;
mod output;
mod pki;
mod prune;
