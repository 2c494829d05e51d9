{apiVersion: v1, kind: ConfigMap, metadata: {name: canary, namespace: released, labels: {addon.kops.k8s.io/name: canary.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: canary-v2, namespace: released, labels: {addon.kops.k8s.io/name: canary.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: canary, namespace: released}, stringData: {key: v2}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: canary, namespace: released, labels: {addon.kops.k8s.io/name: canary.example.org}}
spec:
  selector: {matchLabels: {app: canary}}
  template: {metadata: {labels: {app: canary}}, spec: {containers: [{name: main, image: example.org/main:v2}]}}
