apiVersion: v1
kind: Service
metadata: {name: simulation}
spec:
  selector: {app: simulation}
  ports: [{port: 50052}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: simulation, labels: {app: simulation}}
spec:
  selector: {matchLabels: {app: simulation}}
  template:
    metadata: {labels: {app: simulation}}
    spec:
      containers:
        - name: main
          image: nephron
          args: [nephron, serve, simulation]
          # It would count the node's cores.
          env: [{name: NEPHRON_SIMULATION_THREADS, value: "2"}]
          ports: [{name: main, containerPort: 50052}]
          readinessProbe: {tcpSocket: {port: main}}
          livenessProbe: {tcpSocket: {port: main}}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
      volumes:
        - {name: home, emptyDir: {}}
        - name: secrets
          secret:
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: backend.crt, path: server.crt}
              - {key: backend.key, path: server.key}
              - {key: service_secret, path: service_secret}
