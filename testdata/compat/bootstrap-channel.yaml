kind: Addons
metadata:
  creationTimestamp: null
  name: bootstrap
spec:
  addons:
  - id: k8s-1.6
    kubernetesVersion: <1.20.0
    manifest: dns.example.org/never-read.yaml
    manifestHash: retired
    name: dns.example.org
  - id: k8s-1.20
    kubernetesVersion: '>=1.20.0'
    manifest: dns.example.org/k8s-1.20.yaml
    manifestHash: f386d3f51ed45f5dc2962a285ff11b31ba51f136bd2f6d28b36ccf663cbefd2c
    name: dns.example.org
    selector:
      k8s-addon: dns.example.org
    someFutureField: ignored
    version: 9.99.0
