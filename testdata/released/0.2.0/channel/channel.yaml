kind: Addons
spec:
  addons:
  - name: refused.example.org
    id: v2
    manifest: refused.yaml
    manifestHash: "8fbff7989c1b94da931ebc2d341ee585339c74a888e69123e800b2dcd14e70b3"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=refused.example.org}]}
  - name: signed.example.org
    id: v1
    manifest: signed.yaml
    manifestHash: "060f2450c21fae954046016791e5d6f1db859bbc86a717d81d36f8ab81076b7e"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=signed.example.org}]}
  - name: watched.example.org
    id: v2
    manifest: watched.yaml
    manifestHash: "ece3442ac45e1ce536e9542720af927492619db123bd2c827c1c74d226afa186"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=watched.example.org}]}
