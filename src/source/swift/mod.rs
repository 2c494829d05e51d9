//! OpenStack Swift, with Keystone for its tokens.

mod keystone;
mod login;
mod store;

pub(super) use store::Swift;
