//! One object: [`plan`] works out its change with dry runs, and [`write`] carries that out.

pub(crate) mod desired;
pub(crate) mod dry_run;
mod forecast;
mod migrate;
pub(crate) mod plan;
pub(crate) mod recreate;
mod repair;
mod rewrite;
mod update;
pub(crate) mod write;
