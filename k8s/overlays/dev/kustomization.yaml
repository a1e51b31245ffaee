# One node (kind, minikube, Docker Desktop), with small requests.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet
resources:
  - ../../base
components:
  - ../../components/redis
  - ../../components/postgres
replicas:
  - {name: worker, count: 2}
patches:
  - target: {name: worker|redis|postgres, kind: Deployment|StatefulSet}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 100m, memory: 256Mi}}
