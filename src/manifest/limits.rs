//! The limits that several readers share.

pub(crate) const MIB: usize = 1 << 20;

/// The size of a channel or manifest file.
pub(crate) const MAX_FILE_BYTES: usize = 64 * MIB;

/// The objects of one file, and of one pass.
pub(crate) const MAX_OBJECTS: usize = 50_000;
