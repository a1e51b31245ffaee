#!/usr/bin/env bash
# Deploys Fleet to kubectl's current context. Running it again keeps the passwords that it made the first time.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

fail() { echo "$*" >&2; exit 2; }

build=false
if [ "${1:-}" = --build ]; then build=true; shift; fi
[ $# -ge 1 ] || fail "usage: k8s/deploy.sh [--build] IMAGE [TARGET]
  --build  build IMAGE from this checkout and push it
  IMAGE    such as registry.example.com/fleet-agents:0.2.0
  TARGET   a folder under k8s/ (default: overlays/dev)
ANTHROPIC_API_KEY, when set, is stored in the Secret. overlays/external-redis also needs FLEET_URL."
image=$1
target=${2:-overlays/dev}
[ -f "$here/$target/kustomization.yaml" ] || fail "k8s/$target has no kustomization.yaml. Choose one of:" \
  "$(cd "$here" && echo overlays/*)"

manifests=$(kubectl kustomize "$here/$target" | sed "s|image: fleet-agents:.*|image: $image|")

# Values travel on standard input, never in a command line that other users could read.
store() {
  printf '{"data": {"%s": "%s"}}' "$1" "$(printf %s "$2" | base64 | tr -d '\n')" |
    kubectl -n fleet patch secret fleet --type=merge --patch-file=/dev/stdin >/dev/null
}
stored() { kubectl -n fleet get secret fleet --ignore-not-found -o "jsonpath={.data.$1}" | base64 --decode; }

if grep -qx 'kind: Namespace' <<<"$manifests"; then
  kubectl apply -f "$here/base/namespace.yaml"
  kubectl -n fleet get secret fleet >/dev/null 2>&1 || kubectl -n fleet create secret generic fleet
  # Assignments, so that a failed read stops the script instead of looking like a missing password.
  login=$(stored FLOWER_BASIC_AUTH)
  token=$(stored FLEET_API_TOKEN)
  password=$(stored REDIS_PASSWORD)
  url=$(stored FLEET_URL)
  history_password=$(stored POSTGRES_PASSWORD)
  [ -n "$login" ] || store FLOWER_BASIC_AUTH "admin:$(openssl rand -hex 16)"
  [ -n "$token" ] || store FLEET_API_TOKEN "$(openssl rand -hex 24)"
  [ -z "${ANTHROPIC_API_KEY:-}" ] || store ANTHROPIC_API_KEY "$ANTHROPIC_API_KEY"
  history_password=${history_password:-$(openssl rand -hex 24)}
  store POSTGRES_PASSWORD "$history_password"
  store FLEET_HISTORY_URL "postgresql://fleet:$history_password@postgres:5432/fleet"
  if grep -qx '  serviceName: redis' <<<"$manifests"; then
    password=${password:-$(openssl rand -hex 24)}
    store REDIS_PASSWORD "$password"
    store FLEET_URL "redis://:$password@redis:6379/0"
  else
    url=${FLEET_URL:-$url}
    [[ $url == rediss://* ]] || fail "$target has no Redis of its own. Set FLEET_URL=rediss://:PASSWORD@HOST:PORT/0."
    store FLEET_URL "$url"
  fi
  next="
Console     kubectl -n fleet port-forward service/api 8700
its token   kubectl -n fleet get secret fleet -o jsonpath='{.data.FLEET_API_TOKEN}' | base64 --decode
Flower      kubectl -n fleet port-forward service/flower 5555
its login   kubectl -n fleet get secret fleet -o jsonpath='{.data.FLOWER_BASIC_AUTH}' | base64 --decode
Jaeger      kubectl -n fleet port-forward service/jaeger 16686
Prometheus  kubectl -n fleet port-forward service/prometheus 9090
Check       kubectl -n fleet exec deployment/worker -- fleet doctor"
fi

if $build; then
  docker build -f "$here/../docker/Dockerfile" -t "$image" "$here/.."
  docker push "$image"
fi
kubectl apply -f - <<<"$manifests"
echo "${next:-}"
