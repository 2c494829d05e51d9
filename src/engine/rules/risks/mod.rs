//! What is risky about changing an object? Each answer comes from the live object and the one that an apply would leave.

mod edits;
mod fields;
mod object;
mod rights;
#[cfg(test)]
mod tests;
mod versions;
mod workloads;

pub(crate) use self::edits::{lost_edits, missing_parts, undone_removal};
pub(crate) use self::fields::changed_fields;
pub(crate) use self::object::{of_change, of_deletion};
