{apiVersion: v1, kind: ConfigMap, metadata: {name: approved, namespace: released, labels: {addon.kops.k8s.io/name: approved.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: approved-v2, namespace: released, labels: {addon.kops.k8s.io/name: approved.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: approved, namespace: released}, stringData: {key: v2}}
