pub(crate) mod apply;
pub(crate) mod diff;
pub(crate) mod hold;
pub(crate) mod installed;
pub(crate) mod remove;
pub(crate) mod restart;
pub(crate) mod rollback;
pub(crate) mod status;
