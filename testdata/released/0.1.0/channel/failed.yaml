{apiVersion: v1, kind: ConfigMap, metadata: {name: failed, namespace: released, labels: {addon.kops.k8s.io/name: failed.example.org}}, data: {key: v3}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: failed-v3, namespace: released, labels: {addon.kops.k8s.io/name: failed.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: failed, namespace: released}, stringData: {key: v3}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: failed, namespace: released, labels: {addon.kops.k8s.io/name: failed.example.org}}
spec:
  selector: {matchLabels: {app: failed}}
  template: {metadata: {labels: {app: failed}}, spec: {containers: [{name: main, image: example.org/main:1}]}}
