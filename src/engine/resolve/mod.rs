pub(crate) mod inventory;
pub(crate) mod load;
pub(crate) mod survey;
