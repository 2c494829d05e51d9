{apiVersion: v1, kind: ConfigMap, metadata: {name: history, namespace: released, labels: {addon.kops.k8s.io/name: history.example.org}}, data: {key: v4}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: history-v4, namespace: released, labels: {addon.kops.k8s.io/name: history.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: history, namespace: released}, stringData: {key: v4}}
