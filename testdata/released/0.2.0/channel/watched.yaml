{apiVersion: v1, kind: ConfigMap, metadata: {name: watched, namespace: released, labels: {addon.kops.k8s.io/name: watched.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: watched-v2, namespace: released, labels: {addon.kops.k8s.io/name: watched.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: watched, namespace: released}, stringData: {key: v2}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: watched, namespace: released, labels: {addon.kops.k8s.io/name: watched.example.org}}
spec:
  selector: {matchLabels: {app: watched}}
  template: {metadata: {labels: {app: watched}}, spec: {containers: [{name: main, image: example.org/main:v2}]}}
