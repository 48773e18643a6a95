# A patch for every workload that runs Nephron's image. Each has a port `main` and a volume `home`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: main
          envFrom:
            - configMapRef: {name: settings}
          volumeMounts:
            - {name: home, mountPath: /var/lib/nephron}
          startupProbe: {tcpSocket: {port: main}, periodSeconds: 2, failureThreshold: 150}
          lifecycle:
            # Until its Service sends it no more calls.
            preStop: {exec: {command: [sleep, "5"]}}
