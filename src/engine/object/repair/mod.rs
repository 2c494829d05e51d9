pub(crate) mod blocking_fields;
pub(crate) mod owners;
pub(crate) mod patch;
pub(crate) mod stale_defaults;
