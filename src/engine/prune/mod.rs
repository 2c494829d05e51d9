pub(crate) mod candidates;
pub(crate) mod delete;
pub(crate) mod other_addons;
