# The config map `labfeed` is made by hand: see docs/labfeed.md.
apiVersion: v1
kind: Service
metadata: {name: labfeed}
spec:
  selector: {app: labfeed}
  ports: [{port: 2575}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: labfeed}
spec:
  podSelector: {matchLabels: {app: labfeed}}
  ingress:
    - ports: [{port: 2575}]
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 9465}]
  egress:
    # Set this to the destination's address.
    - to: [{ipBlock: {cidr: 192.0.2.20/32}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: labfeed, labels: {app: labfeed}}
spec:
  serviceName: labfeed
  replicas: 1 # a resend or a correction must reach the store that has the original
  selector: {matchLabels: {app: labfeed}}
  template:
    metadata: {labels: {app: labfeed}}
    spec:
      containers:
        - name: main
          image: nephron
          args: [nephron, serve, labfeed]
          env:
            - {name: NEPHRON_SERVER, value: "gateway:50051"}
            - {name: NEPHRON_LABFEED_FILE, value: /etc/nephron/labfeed.toml}
            - {name: NEPHRON_METRICS_HOST, value: 0.0.0.0}
            - {name: NEPHRON_METRICS_PORT, value: "9465"}
          ports: [{name: main, containerPort: 2575}, {name: metrics, containerPort: 9465}]
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5}
          resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: config, mountPath: /etc/nephron}
      volumes:
        - {name: config, configMap: {name: labfeed}}
        - name: secrets
          secret:
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: labfeed.crt, path: server.crt}
              - {key: labfeed.key, path: server.key}
              - {key: labfeed_token, path: token}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
