# Everything but Redis, which an overlay either adds or points at. Deploy an overlay with ../deploy.sh.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - worker.yaml
  - api.yaml
  - flower.yaml
  - jaeger.yaml
  - prometheus.yaml
  - network.yaml
  - ../../observability
