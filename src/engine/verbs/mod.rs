//! The public methods of [`Engine`](super::Engine), a file for each verb. Nothing else imports them.

mod apply;
mod approve;
mod compare;
mod diff;
mod history;
mod hold;
mod installed;
mod policy;
mod remove;
mod restart;
mod rollback;
mod status;
mod wait_for_server;

pub use self::compare::{CompareOptions, compare};
pub use self::installed::Installed;
