{apiVersion: v1, kind: ConfigMap, metadata: {name: refused, namespace: released, labels: {addon.kops.k8s.io/name: refused.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: refused-v2, namespace: released, labels: {addon.kops.k8s.io/name: refused.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: refused, namespace: released}, stringData: {key: v2}}
---
apiVersion: apps/v1
kind: NoSuchKind
metadata: {name: refused, namespace: released, labels: {addon.kops.k8s.io/name: refused.example.org}}
spec:
  selector: {matchLabels: {app: refused}}
  template: {metadata: {labels: {app: refused}}, spec: {containers: [{name: main, image: example.org/main:v2}]}}
