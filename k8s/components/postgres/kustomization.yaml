# The history database. It holds finished runs, and the text of research jobs' documents.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - postgres.yaml
