# The release before channel.yaml, to upgrade from.
kind: Addons
metadata:
  name: example
spec:
  addons:
  - name: network.example.org
    manifest: network/1.0.yaml
    manifestHash: 625256ed95ac0842cd3eb5a2a7c2722c90cc3964870097a1e56642772b24a43e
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
