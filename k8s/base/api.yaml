apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  labels: {fleet/client: "true"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: api, fleet/client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: fleet-agents:0.2.0
          command: [fleet, serve]
          args: [--http=0.0.0.0:8700, --dir=/tmp/.fleet]
          env:
            - name: FLEET_URL
              valueFrom:
                secretKeyRef: {name: fleet, key: FLEET_URL}
            - name: FLEET_API_TOKEN
              valueFrom:
                secretKeyRef: {name: fleet, key: FLEET_API_TOKEN}
            # Where port-forward puts them.
            - {name: FLEET_FLOWER_URL, value: "http://localhost:5555"}
            - {name: FLEET_JAEGER_URL, value: "http://localhost:16686"}
          ports:
            - {name: http, containerPort: 8700}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: api}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app.kubernetes.io/name: api}
  ports:
    - {name: http, port: 8700}
---
# Pods in any namespace that has this label may call the API: your service's, or your ingress controller's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: api
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: api}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {fleet/api-client: "true"}
      ports:
        - {port: 8700}
