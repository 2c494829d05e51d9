# The release before channel.yaml, to upgrade from.
kind: Addons
metadata:
  name: example
spec:
  addons:
  - name: network.example.org
    manifest: network/1.0.yaml
    manifestHash: v1.0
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
