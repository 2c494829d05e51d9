//! Azure Blob Storage.

mod account;
mod identity;
mod store;

pub(super) use store::Azure;
