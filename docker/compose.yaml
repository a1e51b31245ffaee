# Start it with docker/up.sh, which writes the passwords to docker/.env.
name: fleet

x-fleet: &fleet
  image: fleet-agents:0.2.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

x-url: &url redis://:${REDIS_PASSWORD:?run docker/up.sh, which makes one}@redis:6379/0

x-agents: &agents
  FLEET_URL: *url
  FLEET_HISTORY_URL: postgresql://fleet:${POSTGRES_PASSWORD:?run docker/up.sh, which makes one}@postgres:5432/fleet
  ANTHROPIC_API_KEY:
  FLEET_QUOTA:
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  FLEET_JAEGER_URL: http://localhost:16686

services:
  redis:
    image: redis:7.4.7-alpine
    command: [redis-server, /etc/redis/redis.conf, --requirepass, "${REDIS_PASSWORD:?run docker/up.sh, which makes one}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ../k8s/components/redis/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 2m

  postgres:
    image: postgres:17.6-alpine
    environment:
      POSTGRES_USER: fleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/up.sh, which makes one}
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fleet]
      interval: 2s
      start_period: 2m

  worker:
    <<: *fleet
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [worker, "${FLEET_APP:-workers/research.py}", --concurrency=500, --grace=600, --http=0.0.0.0:9464]
    environment: *agents
    stop_grace_period: 630s
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz', timeout=5)"]
      interval: 10s
      start_period: 1m

  # Any other command, run in the folder FLEET_CORPUS: docker compose run --rm cli jobs
  cli:
    <<: *fleet
    profiles: [cli]
    restart: "no"
    working_dir: /corpus
    user: ${FLEET_USER:-10001:10001}
    environment: *agents
    volumes: ["${FLEET_CORPUS:-../examples/research}:/corpus"]

  api:
    <<: *fleet
    command: [serve, --http=0.0.0.0:8700, --dir=/corpus/.fleet]
    user: ${FLEET_USER:-10001:10001}
    environment:
      FLEET_URL: *url
      FLEET_API_TOKEN: ${FLEET_API_TOKEN:?run docker/up.sh, which makes one}
      FLEET_FLOWER_URL: http://localhost:5555
      FLEET_JAEGER_URL: http://localhost:16686
    volumes: ["${FLEET_CORPUS:-../examples/research}:/corpus"]
    ports: ["127.0.0.1:8700:8700"]
    stop_grace_period: 20s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8700/readyz', timeout=5)"]
      interval: 10s
      start_period: 1m

  flower:
    <<: *fleet
    command: [flower, --http=0.0.0.0:5555]
    environment:
      FLEET_URL: *url
      FLOWER_BASIC_AUTH: ${FLOWER_BASIC_AUTH:?run docker/up.sh, which makes one}
    ports: ["127.0.0.1:5555:5555"]

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    command: [--config=/etc/jaeger/jaeger.yaml]
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["../observability:/etc/jaeger:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../observability:/etc/prometheus:ro", "prometheus:/prometheus"]

volumes:
  redis:
  postgres:
  prometheus:
