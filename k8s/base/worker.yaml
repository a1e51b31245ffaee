apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: {fleet/client: "true"}
spec:
  # No replica count: an overlay or the autoscaler owns it.
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: worker, fleet/client: "true"}
    spec:
      # The drain (--grace), then time to hand runs back and flush spans.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: worker}
      containers:
        - name: worker
          image: fleet-agents:0.2.0
          command: [fleet, worker]
          args: [$(FLEET_APP), --concurrency=500, --grace=600, --http=0.0.0.0:9464]
          env:
            - {name: FLEET_APP, value: workers/research.py}
            - name: FLEET_URL
              valueFrom:
                secretKeyRef: {name: fleet, key: FLEET_URL}
            - name: FLEET_HISTORY_URL
              valueFrom:
                secretKeyRef: {name: fleet, key: FLEET_HISTORY_URL}
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: fleet, key: ANTHROPIC_API_KEY, optional: true}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://jaeger:4318"}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Fails only when the worker itself is stuck. A restart would not bring Redis back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # One event loop fills one core at most. A CPU limit would only delay lease renewals.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
# Headless, so that Prometheus finds each pod by DNS, draining ones included.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: worker}
  ports:
    - {name: http, port: 9464}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
