//! The one loop behind `apply`, `rollback` and `remove`. [`run()`] is the place to start reading.

mod follow_up;
mod log;
mod orphans;
mod run;
mod state;
mod watch;
mod wave;

pub(crate) use self::run::run;
pub(crate) use self::state::{Request, unoffered_report};
pub(crate) use self::watch::installed_health;
