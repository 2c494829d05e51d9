{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: released, labels: {addon.kops.k8s.io/name: held.example.org}}, data: {key: v3}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: held-v3, namespace: released, labels: {addon.kops.k8s.io/name: held.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: held, namespace: released}, stringData: {key: v3}}
