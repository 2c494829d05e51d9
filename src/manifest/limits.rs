//! The limits that several readers share.

pub(crate) const MIB: usize = 1 << 20;

/// The largest channel or manifest file that is read.
pub(crate) const MAX_FILE_BYTES: usize = 64 * MIB;

/// The most objects in one file, and also in one pass.
pub(crate) const MAX_OBJECTS: usize = 50_000;

/// The largest object, since the API server refuses a larger request.
pub(crate) const MAX_OBJECT_BYTES: usize = 3 * MIB;
