//! From channels and the cluster's state to offers and releases. It only reads, apart from taking the lock.

pub(crate) mod declared;
pub(crate) mod inventory;
pub(crate) mod journal;
pub(crate) mod load;
mod lock;
mod offers;
pub(crate) mod origin;
pub(crate) mod orphans;
pub(crate) mod patches;
pub(crate) mod scope;
mod signatures;

pub(crate) use self::lock::Locked;
pub(crate) use self::offers::{pki_objects, take, take_with};
pub(crate) use self::signatures::{SIGNED_HINT, mark_unsigned};
