apiVersion: v1
kind: Namespace
metadata:
  name: nephron
  labels: {pod-security.kubernetes.io/enforce: restricted}
