//! Names that several parts of the program have to agree on.

/// Where the lock and the revisions are kept, and records by default.
pub(crate) const HOME: &str = "kube-system";

/// The Secrets in [`HOME`].
pub(crate) const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// Set to "false", it keeps every prune off an object.
pub(crate) const PRUNE_ANNOTATION: &str = "channels/prune";

/// The API server ends a request after this many seconds, so no write lands later than that.
pub(crate) const REQUEST_TIMEOUT: i64 = 60;

/// A node that `channels setup` has set up gives its Node this label, along with kOps' own.
pub(crate) const SET_UP_LABEL: &str = "channels/set-up";
pub(crate) const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
