# Run deploy/make-secrets.sh first: see docs/operating.md.
name: nephron

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {core: 0} # a core dump would hold patients' values
  logging: {driver: local} # which rotates

x-checking: &checking
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 3m

x-settings: &settings
  NEPHRON_HOST: 0.0.0.0
  NEPHRON_LOG_FORMAT: json
  NEPHRON_SECRETS_DIR: /run/secrets
  NEPHRON_TLS_CERT: /run/secrets/server.crt
  NEPHRON_TLS_KEY: /run/secrets/server.key
  NEPHRON_TLS_CA: /run/secrets/ca.crt

x-nephron: &nephron
  <<: *confined
  image: nephron:0.1.0
  pull_policy: never # an image of this name in a public registry is not ours
  user: "10001:10001"
  init: true
  healthcheck:
    <<: *checking
    test:
      - CMD
      - python
      - -c
      - |
        import os, ssl, urllib.request as web
        trust = ssl.create_default_context(cafile=os.environ["NEPHRON_TLS_CA"])
        direct = web.build_opener(web.ProxyHandler({}), web.HTTPSHandler(context=trust))
        direct.open(os.environ["HEALTH_URL"])

x-estimator: &estimator
  <<: *nephron
  environment:
    <<: *settings
    NEPHRON_TRACKING_URI: https://registry:5000
    NEPHRON_TRACKING_USER: service # reads, and can move no alias
    HEALTH_URL: https://localhost:3000/readyz
  secrets:
    - ca.crt
    - {source: backend.crt, target: server.crt}
    - {source: backend.key, target: server.key}
    - service_secret
    - {source: service_secret, target: tracking_password}
  volumes: ["estimators:/var/lib/nephron"]
  networks: [services]
  depends_on:
    registry: {condition: service_healthy}

services:
  gateway:
    <<: *nephron
    build: .
    command: [nephron, serve, gateway, --port, "50051"]
    environment:
      <<: *settings
      NEPHRON_CLIENTS_FILE: /var/lib/nephron/clients.toml
      NEPHRON_TRACKING_URI: https://registry:5000
      NEPHRON_REDIS_URL: redis://redis:6379
      NEPHRON_SIMULATION: simulation:50052
      NEPHRON_ESTIMATORS: >-
        {"ann-gfr": "https://ann-gfr-estimator:3000",
        "ckd-outcomes": "https://ckd-outcomes-estimator:3000",
        "equations": "https://equations-estimator:3000",
        "fitted": "https://fitted-estimator:3000",
        "formula": "https://formula-estimator:3000",
        "panel-egfr": "https://panel-egfr-estimator:3000",
        "phosphate": "https://phosphate-estimator:3000",
        "pk-rrf": "https://pk-rrf-estimator:3000",
        "progres-ckd": "https://progres-ckd-estimator:3000"}
      NEPHRON_METRICS_HOST: 0.0.0.0
      NEPHRON_METRICS_PORT: "9464"
      HEALTH_URL: http://localhost:9464/readyz
    secrets:
      - ca.crt
      - {source: gateway.crt, target: server.crt}
      - {source: gateway.key, target: server.key}
      - service_secret
      - audit_secret
      - cache_secret
      - redis_password
      - tracking_password
    volumes: ["gateway:/var/lib/nephron"]
    networks: [public, services, cache]
    ports: ["50051:50051"]
    depends_on:
      registry: {condition: service_healthy}

  ann-gfr-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, ann-gfr, --port, "3000"]
  ckd-outcomes-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, ckd-outcomes, --port, "3000"]
  equations-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, equations, --port, "3000"]
  fitted-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, fitted, --port, "3000"]
  formula-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, formula, --port, "3000"]
  panel-egfr-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, panel-egfr, --port, "3000"]
  phosphate-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, phosphate, --port, "3000"]
  pk-rrf-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, pk-rrf, --port, "3000"]
  progres-ckd-estimator:
    <<: *estimator
    command: [nephron, serve, estimator, progres-ckd, --port, "3000"]

  simulation:
    <<: *nephron
    command: [nephron, serve, simulation, --port, "50052"]
    environment:
      <<: *settings
      NEPHRON_HOME: /tmp/home
    secrets:
      - ca.crt
      - {source: backend.crt, target: server.crt}
      - {source: backend.key, target: server.key}
      - service_secret
    networks: [services]
    healthcheck:
      <<: *checking
      test: [CMD, python, -c, "import socket; socket.create_connection(('localhost', 50052))"]

  registry:
    <<: *nephron
    command: [nephron, serve, registry, --port, "5000"]
    environment:
      <<: *settings
      NEPHRON_TRACKING_URI: postgresql://nephron@postgres:5432/nephron
      HEALTH_URL: https://registry:5000/health
    secrets:
      - ca.crt
      - {source: registry.crt, target: server.crt}
      - {source: registry.key, target: server.key}
      - service_secret
      - postgres_password
      - tracking_password
      - mlflow_secret_key
    volumes: ["registry:/var/lib/nephron"]
    networks: [public, services, database]
    ports: ["5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}

  labfeed: # see docs/labfeed.md
    <<: *nephron
    profiles: [labfeed]
    command: [nephron, serve, labfeed, --port, "2575"]
    environment:
      <<: *settings
      NEPHRON_SERVER: gateway:50051
      NEPHRON_LABFEED_FILE: /etc/nephron/labfeed.toml
      NEPHRON_METRICS_HOST: 0.0.0.0
      NEPHRON_METRICS_PORT: "9465"
      HEALTH_URL: http://localhost:9465/readyz
    secrets:
      - ca.crt
      - {source: labfeed.crt, target: server.crt}
      - {source: labfeed.key, target: server.key}
      - {source: labfeed_token, target: token}
    volumes: ["labfeed:/var/lib/nephron", "./labfeed:/etc/nephron:ro"]
    networks: [public]
    ports: ["0.0.0.0:2575:2575"] # over IPv6, Docker's proxy would hide the sender's address

  postgres:
    <<: *confined
    image: postgres:18
    user: "999:999"
    command: [postgres, -h, 0.0.0.0, -p, "5432"]
    environment:
      POSTGRES_USER: nephron
      POSTGRES_DB: nephron
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    secrets: [postgres_password]
    tmpfs: [/tmp, /var/run/postgresql]
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [database]
    healthcheck:
      <<: *checking
      test: [CMD, pg_isready, -h, localhost, -p, "5432", -U, nephron]

  redis:
    <<: *confined
    image: redis:8
    user: "999:999"
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass $$(cat /run/secrets/redis_password)
        save ""
        maxmemory 256mb
        maxmemory-policy allkeys-lru
        END
    secrets: [redis_password]
    networks: [cache]
    healthcheck:
      <<: *checking
      test: [CMD, sh, -c, "redis-cli -h localhost -p 6379 ping | grep NOAUTH"]

networks:
  public:
  services: {internal: true}
  cache: {internal: true}
  database: {internal: true}

volumes:
  gateway: # the audit log, the clients and the last good versions
  estimators:
  registry: # the versions' files
  postgres:
  labfeed: # patients' messages and results

secrets:
  ca.crt: {file: secrets/ca.crt}
  gateway.crt: {file: secrets/gateway.crt}
  gateway.key: {file: secrets/gateway.key}
  registry.crt: {file: secrets/registry.crt}
  registry.key: {file: secrets/registry.key}
  labfeed.crt: {file: secrets/labfeed.crt}
  labfeed.key: {file: secrets/labfeed.key}
  labfeed_token: {file: secrets/labfeed_token}
  backend.crt: {file: secrets/backend.crt}
  backend.key: {file: secrets/backend.key}
  service_secret: {file: secrets/service_secret}
  audit_secret: {file: secrets/audit_secret}
  cache_secret: {file: secrets/cache_secret}
  redis_password: {file: secrets/redis_password}
  postgres_password: {file: secrets/postgres_password}
  tracking_password: {file: secrets/tracking_password}
  mlflow_secret_key: {file: secrets/mlflow_secret_key}
