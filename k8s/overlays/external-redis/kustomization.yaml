# A Redis that you run or rent, over TLS: FLEET_URL=rediss://:PASSWORD@HOST:PORT/0.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet
resources:
  - ../../base
  - network.yaml
components:
  - ../../components/postgres
  - ../../components/collector
  - ../../components/redis-ca
replicas:
  - {name: worker, count: 4}
