{apiVersion: v1, kind: ConfigMap, metadata: {name: elsewhere, namespace: released, labels: {addon.kops.k8s.io/name: elsewhere.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: elsewhere-v2, namespace: released, labels: {addon.kops.k8s.io/name: elsewhere.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: elsewhere, namespace: released}, stringData: {key: v2}}
