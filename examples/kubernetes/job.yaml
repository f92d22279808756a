# One job on one grant. The Secret and the ConfigMap come from `metegate env`.
# The steps in docs/deployment.md replace the name in all three places, so that each job has its own.
apiVersion: batch/v1
kind: Job
metadata: { name: research, namespace: agents }
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: buildpack-deps:bookworm-curl # your agent's
          command: [curl, -sS, "https://example.com/"]
          envFrom: [{ secretRef: { name: research } }]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /agent-files, readOnly: true }
      volumes:
        - { name: files, configMap: { name: research } }
