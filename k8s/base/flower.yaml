apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
  labels: {fleet/client: "true"}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flower}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flower, fleet/client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Flower would read the Service's FLOWER_PORT as its own option.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: flower
          image: fleet-agents:0.2.0
          command: [fleet, flower]
          args: [--http=0.0.0.0:5555]
          env:
            - name: FLEET_URL
              valueFrom:
                secretKeyRef: {name: fleet, key: FLEET_URL}
            - name: FLOWER_BASIC_AUTH
              valueFrom:
                secretKeyRef: {name: fleet, key: FLOWER_BASIC_AUTH}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: flower
spec:
  selector: {app.kubernetes.io/name: flower}
  ports:
    - {name: http, port: 5555}
