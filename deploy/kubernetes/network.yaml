# Nothing comes in, and nothing leaves the namespace but DNS, unless a later policy says so.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{podSelector: {}}]
    # To any address, as a cache on the node, such as NodeLocal DNSCache, is in no namespace.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway}
spec:
  podSelector: {matchLabels: {app: gateway}}
  ingress:
    - ports: [{port: 50051}]
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 9464}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: registry}
spec:
  podSelector: {matchLabels: {app: registry}}
  ingress:
    - ports: [{port: 5000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: behind-the-gateway}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [estimator, simulation, redis]}]
  ingress:
    - from: [{podSelector: {matchLabels: {app: gateway}}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres}
spec:
  podSelector: {matchLabels: {app: postgres}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: registry}}}]
