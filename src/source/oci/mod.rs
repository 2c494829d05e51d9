//! Files in an OCI registry, as `oras push` stores them.
//!
//! We send the requests ourselves because `oci-client` has its own HTTP client, which has no size limit on replies and
//! cannot use our proxy rules.

mod artifact;
mod docker;
mod folder;
mod reference;
mod registry;
mod store;

pub(super) use store::Oci;
