//! A location to its bytes, from disk, the web, the clouds' stores and registries.
//!
//! `sources` picks the store, and bounds and retries each read. Every store sends its requests through `http`.

#![cfg_attr(
    not(all(feature = "s3", feature = "gcs", feature = "azure", feature = "swift", feature = "oci")),
    allow(dead_code, reason = "each store uses a part of what they share")
)]

#[cfg(feature = "azure")]
mod azure;
mod channel;
mod disk;
#[cfg(feature = "gcs")]
mod gcs;
mod http;
mod inline;
#[cfg(feature = "oci")]
mod oci;
mod reply;
#[cfg(any(feature = "gcs", feature = "azure"))]
mod reqsign;
#[cfg(feature = "s3")]
mod s3;
mod signature;
mod sources;
#[cfg(feature = "swift")]
mod swift;
mod web;

pub use channel::Channel;
pub use inline::InlineAddon;
pub(crate) use signature::SIGNATURE_SUFFIXES;
pub use signature::VerifyKey;
pub use sources::Source;
pub(crate) use sources::Sources;

pub(crate) use crate::channel::Location;
