# Since 1.0: the fourth init container and the ConfigMap are gone, and the budget counts the other way.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: network-node
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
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
        image: example.org/network/upgrade-ipam:2.0
      - name: install-cni
        image: example.org/network/install-cni:2.0
      - name: mount-bpffs
        image: example.org/network/mount-bpffs:2.0
      containers:
      - name: node
        image: example.org/network/node:2.0
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: network-node
  namespace: kube-system
  labels:
    addon.kops.k8s.io/name: network.example.org
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: network-node
