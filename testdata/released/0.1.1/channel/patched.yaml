{apiVersion: v1, kind: ConfigMap, metadata: {name: patched, namespace: released, labels: {addon.kops.k8s.io/name: patched.example.org}}, data: {key: v1}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: patched-v1, namespace: released, labels: {addon.kops.k8s.io/name: patched.example.org}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: patched, namespace: released}, stringData: {key: v1}}
