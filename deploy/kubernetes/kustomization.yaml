# The secrets `nephron` and `clients` are made by hand: see docs/operating.md.
namespace: nephron
resources:
  - namespace.yaml
  - network.yaml
  - gateway.yaml
  - simulation.yaml
  - registry.yaml
  - postgres.yaml
  - redis.yaml
  - plugins/ann-gfr
  - plugins/ckd-outcomes
  - plugins/equations
  - plugins/fitted
  - plugins/formula
  - plugins/panel-egfr
  - plugins/phosphate
  - plugins/pk-rrf
  - plugins/progres-ckd
# components: [labfeed]
images:
  # Set newName to the image in your own registry.
  - {name: nephron, newName: registry.invalid/nephron, newTag: 0.1.0}
configMapGenerator:
  - name: settings
    literals:
      - NEPHRON_HOST=0.0.0.0
      - NEPHRON_LOG_FORMAT=json
      - NEPHRON_SECRETS_DIR=/run/secrets
      - NEPHRON_TLS_CERT=/run/secrets/server.crt
      - NEPHRON_TLS_KEY=/run/secrets/server.key
      - NEPHRON_TLS_CA=/run/secrets/ca.crt
      - NEPHRON_TRACKING_URI=https://registry:5000
patches:
  - {path: confined.yaml, target: {kind: Deployment|StatefulSet}}
  - {path: settings.yaml, target: {kind: Deployment|StatefulSet, labelSelector: "app notin (postgres, redis)"}}
