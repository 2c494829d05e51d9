pub(crate) mod dry_run;
pub(crate) mod plan;
pub(crate) mod recreate;
pub(crate) mod repair;
pub(crate) mod rewrite;
pub(crate) mod write;
