//! From channels and the cluster's state to offers and releases. It only reads, apart from taking the lock.

pub(crate) mod declared;
pub(crate) mod inventory;
pub(crate) mod journal;
pub(crate) mod load;
mod lock;
pub(crate) mod origin;
pub(crate) mod patches;
pub(crate) mod survey;

pub(crate) use self::lock::Locked;
