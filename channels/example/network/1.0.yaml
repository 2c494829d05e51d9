# A made-up network plugin, shaped like Calico. Its images do not exist.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: network-node
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: network-flexvol
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
data:
  directory: /usr/libexec/kubernetes/kubelet-plugins/volume/exec
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: network-node
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
spec:
  selector:
    matchLabels:
      app: network-node
  template:
    metadata:
      labels:
        app: network-node
    spec:
      serviceAccountName: network-node
      initContainers:
      - name: upgrade-ipam
        image: example.org/network/upgrade-ipam:1.0
      - name: install-cni
        image: example.org/network/install-cni:1.0
      - name: mount-bpffs
        image: example.org/network/mount-bpffs:1.0
      - name: flexvol-driver
        image: example.org/network/flexvol-driver:1.0
      containers:
      - name: node
        image: example.org/network/node:1.0
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: network-node
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app: network-node
