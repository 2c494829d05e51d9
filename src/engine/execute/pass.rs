//! What every step under the lock needs.

use crate::engine::model::{ApplyOptions, Survey};
use crate::engine::survey::Locked;

#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub locked: &'a Locked,
    pub survey: &'a Survey,
    pub options: &'a ApplyOptions,
}
