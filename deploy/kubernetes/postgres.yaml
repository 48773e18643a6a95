apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres, labels: {app: postgres}}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: main
          image: postgres:18
          env:
            - {name: POSTGRES_USER, value: nephron}
            - {name: POSTGRES_PASSWORD_FILE, value: /run/secrets/postgres_password}
            - {name: POSTGRES_INITDB_ARGS, value: --auth=scram-sha-256}
          readinessProbe: {exec: {command: [pg_isready, -h, localhost, -U, nephron]}}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: socket, mountPath: /var/run/postgresql}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: secrets
          secret:
            items:
              - {key: postgres_password, path: postgres_password}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
