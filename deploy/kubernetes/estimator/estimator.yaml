# Each folder in ../plugins gives this its name and its label `plugin`.
apiVersion: v1
kind: Service
metadata: {name: estimator}
spec:
  selector: {app: estimator}
  ports: [{port: 3000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: estimator, labels: {app: estimator}}
spec:
  replicas: 2
  selector: {matchLabels: {app: estimator}}
  template:
    metadata: {labels: {app: estimator}}
    spec:
      containers:
        - name: main
          image: nephron
          args: [nephron, serve, estimator, $(PLUGIN)]
          env:
            - {name: PLUGIN, valueFrom: {fieldRef: {fieldPath: "metadata.labels['plugin']"}}}
            # This account reads, and can move no alias.
            - {name: NEPHRON_TRACKING_USER, value: service}
          ports: [{name: main, containerPort: 3000}]
          readinessProbe: {httpGet: {path: /readyz, port: main, scheme: HTTPS}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: main, scheme: HTTPS}, timeoutSeconds: 5}
          resources: {requests: {cpu: 100m, memory: 384Mi}, limits: {memory: 2Gi}}
      volumes:
        - {name: home, emptyDir: {}}
        - name: secrets
          secret:
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: backend.crt, path: server.crt}
              - {key: backend.key, path: server.key}
              - {key: service_secret, path: service_secret}
              - {key: service_secret, path: tracking_password}
