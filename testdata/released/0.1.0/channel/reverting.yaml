{apiVersion: v1, kind: ConfigMap, metadata: {name: reverting, namespace: released, labels: {addon.kops.k8s.io/name: reverting.example.org}}, data: {key: v2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: reverting-v2, namespace: released, labels: {addon.kops.k8s.io/name: reverting.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: reverting, namespace: released}, stringData: {key: v2}}
