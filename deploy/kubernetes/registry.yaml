apiVersion: v1
kind: Service
metadata: {name: registry}
spec:
  selector: {app: registry}
  ports: [{port: 5000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: registry, labels: {app: registry}}
spec:
  serviceName: registry
  selector: {matchLabels: {app: registry}}
  template:
    metadata: {labels: {app: registry}}
    spec:
      containers:
        - name: main
          image: nephron
          args: [nephron, serve, registry]
          env: [{name: NEPHRON_TRACKING_URI, value: "postgresql://nephron@postgres:5432/nephron"}]
          ports: [{name: main, containerPort: 5000}]
          readinessProbe: &health
            httpGet: {path: /health, port: main, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe: *health
          resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 2Gi}}
      volumes:
        - name: secrets
          secret:
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: registry.crt, path: server.crt}
              - {key: registry.key, path: server.key}
              - {key: service_secret, path: service_secret}
              - {key: postgres_password, path: postgres_password}
              - {key: tracking_password, path: tracking_password}
              - {key: mlflow_secret_key, path: mlflow_secret_key}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
