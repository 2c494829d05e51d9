{apiVersion: v1, kind: ConfigMap, metadata: {name: history, namespace: released, labels: {addon.kops.k8s.io/name: history.example.org}}, data: {key: v3}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: history-v3, namespace: released, labels: {addon.kops.k8s.io/name: history.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: history, namespace: released}, stringData: {key: v3}}
