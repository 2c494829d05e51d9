pub(crate) mod context;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod refusal;
pub(crate) mod release;
