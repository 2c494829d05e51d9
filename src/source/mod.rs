//! A location to its bytes, from disk, the web and the clouds' stores.

mod channel;
#[cfg(any(feature = "gcs", feature = "azure"))]
mod cloud;
mod custom;
mod disk;
mod reply;
#[cfg(feature = "s3")]
mod s3;
mod sources;
mod web;

pub use channel::Channel;
pub use custom::Source;
pub(crate) use sources::Sources;

pub(crate) use crate::channel::Location;
