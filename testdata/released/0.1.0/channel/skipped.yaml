{apiVersion: v1, kind: ConfigMap, metadata: {name: skipped, namespace: released, labels: {addon.kops.k8s.io/name: skipped.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: skipped-v2, namespace: released, labels: {addon.kops.k8s.io/name: skipped.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: skipped, namespace: released}, stringData: {key: v2}}
