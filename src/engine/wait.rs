//! Waiting for an addon to become healthy.

use std::time::Duration;

use super::context::Context;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;

pub(super) async fn until_healthy(_: &Context<'_>, _: &str, _: &[ObjectRef], _: Duration) -> Result<(), Error> {
    Err(Error::new(ErrorKind::Config, "this build cannot wait for health"))
}
