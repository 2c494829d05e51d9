kind: Addons
spec:
  addons:
  - name: elsewhere.example.org
    namespace: released
    id: v2
    manifest: elsewhere.yaml
    manifestHash: "b2f55a09d00f6bc29d037a9e1e190bce377357581c74e0660037c8fbd3309dc2"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=elsewhere.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=elsewhere.example.org}
  - name: failed.example.org
    namespace: kube-system
    id: v3
    manifest: failed.yaml
    manifestHash: "c6c8e46b3bf39edd631415a0b825c760f37d0dfa122e35c78047256050ae5ef1"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=failed.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=failed.example.org}
  - name: held.example.org
    namespace: kube-system
    id: v3
    manifest: held.yaml
    manifestHash: "99dc7972cbc3236a7c962bf7a8bca4721b7181e2978dec4d59e8071e051d726b"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=held.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=held.example.org}
  - name: history.example.org
    namespace: kube-system
    id: v4
    manifest: history.yaml
    manifestHash: "54fa43c6cba29280244209c5f93b131ec300102f2e132cc8ca0a7eff39378793"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=history.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=history.example.org}
  - name: reverting.example.org
    namespace: kube-system
    id: v2
    manifest: reverting.yaml
    manifestHash: "cd14f923539ed660806559f301028600defe22fd6aa5e1015578fefb1c9e7286"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=reverting.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=reverting.example.org}
  - name: skipped.example.org
    namespace: kube-system
    id: v2
    manifest: skipped.yaml
    manifestHash: "0a36fa40eb56c86798a359cb83b80b9d356766f2a87ade9ec8bce313a9272f01"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=skipped.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=skipped.example.org}
  - name: upgrading.example.org
    namespace: kube-system
    id: v3
    manifest: upgrading.yaml
    manifestHash: "886ef9e5e1033ec9153ed9d7c05a952e480971ffce0d764743c9787646695d62"
    needsRollingUpdate: workers
    prune:
      kinds:
      - {kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=upgrading.example.org}
      - {group: apps, kind: DaemonSet, labelSelector: addon.kops.k8s.io/name=upgrading.example.org}
