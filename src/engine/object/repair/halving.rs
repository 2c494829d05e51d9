//! Finding the few parts of an object that matter, among many, with few dry runs.

use crate::ownership::Path;

/// The groups of parts that are still to be asked about.
pub(super) struct Halving {
    groups: Vec<Vec<Path>>,
    pub found: Vec<Path>,
}

impl Halving {
    pub fn new(parts: Vec<Path>) -> Self {
        Self { groups: Vec::from_iter(Some(parts).filter(|parts| !parts.is_empty())), found: Vec::new() }
    }

    pub fn next(&mut self) -> Option<Vec<Path>> {
        self.groups.pop()
    }

    /// Goes on with what is left of a group.
    pub fn resume(&mut self, mut rest: Vec<Path>) {
        let halves = [rest.split_off(rest.len() / 2), rest];
        self.groups.extend(halves.into_iter().filter(|half| !half.is_empty()));
    }

    /// Notes that something in `group` matters.
    pub fn narrow(&mut self, group: Vec<Path>) {
        if group.len() == 1 { self.found.extend(group) } else { self.resume(group) }
    }
}
