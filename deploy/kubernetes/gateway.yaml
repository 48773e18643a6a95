apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: gateway}
  ports: [{port: 50051}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gateway}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: gateway}}
---
# Stateful, so that each replica's audit log and last good versions outlive its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gateway, labels: {app: gateway}}
spec:
  serviceName: gateway
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: gateway}}
      containers:
        - name: main
          image: nephron
          args: [nephron, serve, gateway]
          env:
            - {name: NEPHRON_CLIENTS_FILE, value: /etc/nephron/clients.toml}
            - {name: NEPHRON_REDIS_URL, value: "redis://redis:6379"}
            - {name: NEPHRON_SIMULATION, value: "simulation:50052"}
            - {name: NEPHRON_METRICS_HOST, value: 0.0.0.0}
            - {name: NEPHRON_METRICS_PORT, value: "9464"}
            - name: NEPHRON_ESTIMATORS
              value: >-
                {"ann-gfr": "https://ann-gfr-estimator:3000",
                "ckd-outcomes": "https://ckd-outcomes-estimator:3000",
                "equations": "https://equations-estimator:3000",
                "fitted": "https://fitted-estimator:3000",
                "formula": "https://formula-estimator:3000",
                "panel-egfr": "https://panel-egfr-estimator:3000",
                "phosphate": "https://phosphate-estimator:3000",
                "pk-rrf": "https://pk-rrf-estimator:3000",
                "progres-ckd": "https://progres-ckd-estimator:3000"}
          ports: [{name: main, containerPort: 50051}, {name: metrics, containerPort: 9464}]
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5}
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}
          volumeMounts:
            # A subPath would never see a revocation.
            - {name: clients, mountPath: /etc/nephron}
      volumes:
        - {name: clients, secret: {secretName: clients}}
        - name: secrets
          secret:
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: gateway.crt, path: server.crt}
              - {key: gateway.key, path: server.key}
              - {key: service_secret, path: service_secret}
              - {key: audit_secret, path: audit_secret}
              - {key: cache_secret, path: cache_secret}
              - {key: redis_password, path: redis_password}
              - {key: tracking_password, path: tracking_password}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
