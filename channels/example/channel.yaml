# An example channel with one addon; `make demo` upgrades to it from previous.yaml.
kind: Addons
metadata:
  name: example
spec:
  addons:
  - name: network.example.org
    manifest: network/2.0.yaml
    manifestHash: 4044b3a8089cba6a92ab8fe15a3635ce9962ffa8155100c2b164f14a2f8dd063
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
