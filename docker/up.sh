#!/usr/bin/env bash
# Builds the image and starts Redis, PostgreSQL, two workers, the API, Flower, Jaeger and Prometheus.
# Arguments go to `docker compose up`.
set -euo pipefail
cd "$(dirname "$0")"

if [ ! -f .env ]; then
  redis=$(openssl rand -hex 24)
  flower=$(openssl rand -hex 16)
  umask 077
  printf '%s\n' "REDIS_PASSWORD=$redis" "FLOWER_BASIC_AUTH=admin:$flower" "FLEET_USER=$(id -u):$(id -g)" >.env
fi
if ! grep -q '^FLEET_API_TOKEN=' .env; then
  token=$(openssl rand -hex 24)
  echo "FLEET_API_TOKEN=$token" >>.env
fi
if ! grep -q '^POSTGRES_PASSWORD=' .env; then
  postgres=$(openssl rand -hex 24)
  echo "POSTGRES_PASSWORD=$postgres" >>.env
fi
docker compose build worker
docker compose up --detach --wait "$@"

cat <<'EOF'

Console     http://localhost:8700   (the token is in docker/.env)
Flower      http://localhost:5555   (the login is in docker/.env)
Jaeger      http://localhost:16686
Prometheus  http://localhost:9090
Check       docker compose -f docker/compose.yaml run --rm cli doctor
EOF
