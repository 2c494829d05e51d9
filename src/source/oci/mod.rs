//! Files in an OCI registry, as `oras push` stores them.
//!
//! `oci-spec` has the protocol's documents and `http-auth` its challenges. The requests are ours, because `oci-client`
//! brings an HTTP client of its own, which reads replies without a limit and cannot be given our rules for proxies.

mod artifact;
mod docker;
mod folder;
mod reference;
mod registry;
mod store;

pub(super) use store::Oci;
