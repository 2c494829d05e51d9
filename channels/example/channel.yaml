# An example channel with one addon; `make demo` upgrades to it from previous.yaml.
kind: Addons
metadata:
  name: example
spec:
  addons:
  - name: network.example.org
    manifest: network/2.0.yaml
    # Any token will do. A SHA-256, as `channels build` and kOps write, is also checked against the manifest.
    manifestHash: v2.0
    kubernetesVersion: ">=1.21.0"
    prune:
      kinds:
      - kind: ConfigMap
        labelSelector: addon.kops.k8s.io/name=network.example.org
      - kind: ServiceAccount
        labelSelector: addon.kops.k8s.io/name=network.example.org
      - group: apps
        kind: DaemonSet
        labelSelector: addon.kops.k8s.io/name=network.example.org
      - group: policy
        kind: PodDisruptionBudget
        labelSelector: addon.kops.k8s.io/name=network.example.org
