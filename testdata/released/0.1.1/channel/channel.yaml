kind: Addons
spec:
  addons:
  - name: approved.example.org
    id: v2
    manifest: approved.yaml
    manifestHash: "d1c0167e3fe821af72a02d644efeafe6d99bcbce4112728d568dd4ab6c2fd235"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=approved.example.org}]}
  - name: canary.example.org
    id: v2
    manifest: canary.yaml
    manifestHash: "34ae618aa1160da35141891273b8f6305c5e8b40f1aa9ec37fc2de7e48374e6d"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=canary.example.org}]}
  - name: denied.example.org
    id: v2
    manifest: denied.yaml
    manifestHash: "b5cce65f06be3b042511ee72d82fdb0c144327d63f24c9d88618ad6f986e1b95"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=denied.example.org}]}
  - name: history.example.org
    id: v3
    manifest: history.yaml
    manifestHash: "6e35a517f1711c4aa2b68f6e11e23f45e85ade322ce57e04d909167d4423fcdf"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=history.example.org}]}
  - name: patched.example.org
    id: v1
    manifest: patched.yaml
    manifestHash: "30d57ff40b4238269396061ee936020414500878bd1ff924eaed1dc2909757d2"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=patched.example.org}]}
  - name: waiting.example.org
    id: v2
    manifest: waiting.yaml
    manifestHash: "dc28e10d37a2c56765546f1af4bdd9e77b7934725ad11919b9301ef14521bb13"
    prune: {kinds: [{kind: ConfigMap, namespaces: [released], labelSelector: addon.kops.k8s.io/name=waiting.example.org}]}
