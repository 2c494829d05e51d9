pub(crate) mod apply;
pub(crate) mod nodes;
pub(crate) mod pipeline;
pub(crate) mod pki;
pub(crate) mod plan;
pub(crate) mod replace_pods;
pub(crate) mod unblock;
pub(crate) mod waves;
