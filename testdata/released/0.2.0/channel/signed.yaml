{apiVersion: v1, kind: ConfigMap, metadata: {name: signed, namespace: released, labels: {addon.kops.k8s.io/name: signed.example.org}}, data: {key: v1}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: signed-v1, namespace: released, labels: {addon.kops.k8s.io/name: signed.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: signed, namespace: released}, stringData: {key: v1}}
