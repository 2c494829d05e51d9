pub(crate) mod drift;
pub(crate) mod guards;
pub(crate) mod kinds;
pub(crate) mod refusal;
