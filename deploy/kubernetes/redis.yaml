apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis, labels: {app: redis}}
spec:
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: main
          image: redis:8
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass `cat /run/secrets/redis_password`
              save ""
              maxmemory 256mb
              maxmemory-policy allkeys-lru
              END
          readinessProbe: {tcpSocket: {port: 6379}}
          livenessProbe: {tcpSocket: {port: 6379}}
          resources: {requests: {cpu: 100m, memory: 384Mi}, limits: {memory: 512Mi}}
      volumes:
        - name: secrets
          secret:
            items:
              - {key: redis_password, path: redis_password}
