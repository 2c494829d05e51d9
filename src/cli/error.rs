//! How a command ends.

use crate::error::Error;

/// A command's exit code, or why it stopped before it had anything to show.
pub(super) type Ending = Result<u8, Stop>;

pub(super) enum Stop {
    WrongCall(&'static str),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
