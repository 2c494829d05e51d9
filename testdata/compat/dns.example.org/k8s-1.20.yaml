apiVersion: v1
kind: ServiceAccount
metadata:
  creationTimestamp: null
  name: resolver
  namespace: kube-public

---

apiVersion: apps/v1
kind: Deployment
metadata:
  creationTimestamp: null
  name: resolver
  namespace: kube-public
spec:
  selector:
    matchLabels:
      k8s-app: resolver
  template:
    metadata:
      creationTimestamp: null
      labels:
        k8s-app: resolver
    spec:
      containers:
      - args: null
        image: example.org/resolver:1
        name: resolver
      nodeSelector: null
      volumes:
      - configMap:
          defaultMode: 0640
          name: resolver
          optional: yes
        name: zones

---

apiVersion: v1
kind: Service
metadata:
  creationTimestamp: null
  name: resolver
  namespace: kube-public
  resourceVersion: "0"
spec:
  ports:
  - port: 53
    protocol: UDP
