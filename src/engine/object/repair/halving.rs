//! Finding the few parts of an object that matter, among many, with few dry runs.

use crate::ownership::Path;

/// A bisection. The caller tests each group that `next` returns, and passes those that matter to `narrow`.
pub(super) struct Halving {
    groups: Vec<Vec<Path>>,
    pub found: Vec<Path>,
}

impl Halving {
    pub fn new(parts: Vec<Path>) -> Self {
        let groups = if parts.is_empty() { Vec::new() } else { vec![parts] };
        Self { groups, found: Vec::new() }
    }

    pub fn next(&mut self) -> Option<Vec<Path>> {
        self.groups.pop()
    }

    /// Queues the two halves of `rest` to be tested.
    pub fn resume(&mut self, mut rest: Vec<Path>) {
        let halves = [rest.split_off(rest.len() / 2), rest];
        self.groups.extend(halves.into_iter().filter(|half| !half.is_empty()));
    }

    /// Notes that something in `group` matters. A single part is added to `found`, and a larger group is split.
    pub fn narrow(&mut self, group: Vec<Path>) {
        if group.len() == 1 { self.found.extend(group) } else { self.resume(group) }
    }
}
