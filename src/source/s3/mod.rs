//! Amazon S3, and the stores that speak its protocol.

mod config;
mod connector;
mod store;

pub(super) use store::S3;
