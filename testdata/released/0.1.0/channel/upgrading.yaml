{apiVersion: v1, kind: ConfigMap, metadata: {name: upgrading, namespace: released, labels: {addon.kops.k8s.io/name: upgrading.example.org}}, data: {key: v3}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: upgrading-v3, namespace: released, labels: {addon.kops.k8s.io/name: upgrading.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: upgrading, namespace: released}, stringData: {key: v3}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: upgrading, namespace: released, labels: {addon.kops.k8s.io/name: upgrading.example.org}}
spec:
  selector: {matchLabels: {app: upgrading}}
  template: {metadata: {labels: {app: upgrading}}, spec: {containers: [{name: main, image: example.org/main:1}]}}
