//! Annotations that Kubernetes' own programs write.

/// Where client-side `kubectl apply` keeps the manifest that it applied.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Where the API server counts the changes to a DaemonSet's pod template.
pub(crate) const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
