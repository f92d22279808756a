# Three nodes on a PostgreSQL of your own. docs/deployment.md has the commands, and the Secret that this needs.
apiVersion: v1
kind: Namespace
metadata:
  name: metegate
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: metegate, namespace: metegate }
data:
  metegate.yaml: |
    listen:
      gateway: 0.0.0.0:7400
      admin: 0.0.0.0:7401
    admin: { hosts: [metegate.metegate, metegate.metegate.svc] }
    state: /var/lib/metegate/state
    store: ${METEGATE_STORE}
    secret: ${METEGATE_SECRET}
    egress:
      contact: https://example.com/bot
    profiles:
      research:
        ttl: 1h
        limits: { calls: 1000, in_flight: 8 }
        allow:
          web: { urls: ["https://example.com/"], bytes: 200MB }
---
apiVersion: v1
kind: Service
metadata: { name: metegate, namespace: metegate }
spec:
  selector: { app: metegate }
  # An MCP session lives on the node that opened it.
  sessionAffinity: ClientIP
  ports:
    - { name: gateway, port: 7400 }
    - { name: admin, port: 7401 }
---
# A StatefulSet, so that each node keeps its checkpoint of the ledger outside the database.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: metegate, namespace: metegate }
spec:
  replicas: 3
  serviceName: metegate
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: metegate }
  template:
    metadata:
      labels: { app: metegate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: metegate
          image: metegate # built from examples/docker/Dockerfile, and pushed to your registry
          envFrom: [{ secretRef: { name: metegate } }]
          ports:
            - { name: gateway, containerPort: 7400 }
            - { name: admin, containerPort: 7401 }
          startupProbe: { httpGet: { path: /healthz, port: admin }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: admin }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 2 }
          # Time for the Service to stop sending new connections.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/metegate, readOnly: true }
            - { name: state, mountPath: /var/lib/metegate }
      volumes:
        - { name: config, configMap: { name: metegate } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 1Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: metegate, namespace: metegate }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: metegate }
