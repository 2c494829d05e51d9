{apiVersion: v1, kind: ConfigMap, metadata: {name: waiting, namespace: released, labels: {addon.kops.k8s.io/name: waiting.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: waiting-v2, namespace: released, labels: {addon.kops.k8s.io/name: waiting.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: waiting, namespace: released}, stringData: {key: v2}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: waiting, namespace: released, labels: {addon.kops.k8s.io/name: waiting.example.org}}
spec:
  selector: {matchLabels: {app: waiting}}
  template: {metadata: {labels: {app: waiting}}, spec: {containers: [{name: main, image: example.org/main:v2}]}}
