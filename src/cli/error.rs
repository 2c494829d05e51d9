//! How a command ends.

use crate::error::Error;

/// A command's exit code, or why it stopped before it had anything to show.
pub(super) type CommandResult = Result<u8, CommandError>;

pub(super) enum CommandError {
    /// The flags or arguments are wrong.
    Usage(&'static str),
    Failed(Error),
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
