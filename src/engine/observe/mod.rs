pub(crate) mod additions;
pub(crate) mod health;
pub(crate) mod pods;
pub(crate) mod text_diff;
pub(crate) mod wait;
