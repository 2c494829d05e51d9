{apiVersion: v1, kind: ConfigMap, metadata: {name: denied, namespace: released, labels: {addon.kops.k8s.io/name: denied.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: denied-v2, namespace: released, labels: {addon.kops.k8s.io/name: denied.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: denied, namespace: released}, stringData: {key: v2}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: denied, namespace: released, labels: {addon.kops.k8s.io/name: denied.example.org}}
spec:
  selector: {matchLabels: {app: denied}}
  template: {metadata: {labels: {app: denied}}, spec: {containers: [{name: main, image: example.org/main:v2}]}}
