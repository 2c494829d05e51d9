# The service as a static pod, for /etc/kubernetes/manifests on each control-plane node.
# Set the image (from `make image`), the channel, and whatever variables the store needs.
apiVersion: v1
kind: Pod
metadata:
  name: channels
  namespace: kube-system
  labels:
    app.kubernetes.io/name: channels
spec:
  # This pod installs the network and the cluster's DNS, so it can use neither.
  hostNetwork: true
  dnsPolicy: Default
  # `kops validate cluster` waits for critical pods to be ready.
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 60
  containers:
    - name: channels
      image: registry.example.org/channels:0.2.0
      args: [serve, --bootstrap-master-node-labels]
      env:
        - name: CHANNELS_CHANNELS
          value: s3://state/cluster/addons/bootstrap-channel.yaml
        - name: CHANNELS_NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: KUBECONFIG
          value: /var/lib/kops/kubeconfig
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 3986, path: /readyz}
        periodSeconds: 5
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 3986, path: /healthz}
        periodSeconds: 20
        timeoutSeconds: 5
      resources:
        requests: {cpu: 20m, memory: 32Mi}
      securityContext:
        # The kubeconfig's owner from kOps 1.36 on. Before that it is root: use 0, and drop runAsNonRoot.
        runAsUser: 10013
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - name: kops
          mountPath: /var/lib/kops
          readOnly: true
  volumes:
    # The folder, because a mounted file would stay the old one when the kubeconfig is replaced.
    - name: kops
      hostPath:
        path: /var/lib/kops
        type: Directory
