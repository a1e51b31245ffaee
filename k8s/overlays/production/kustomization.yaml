# Four workers over several nodes, with their own Redis and PostgreSQL.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet
resources:
  - ../../base
components:
  - ../../components/redis
  - ../../components/postgres
  - ../../components/collector
replicas:
  - {name: worker, count: 4}
