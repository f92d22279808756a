# The namespace for agents, and the policy that leaves them no way out but the gateway port.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  # This bars `hostNetwork`, to which no NetworkPolicy applies.
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
# DNS is closed too: a look-up can carry data out, and the gateway resolves names for its clients.
# Policies add up, so no other policy in this namespace may allow egress.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-the-gateway, namespace: agents }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        # One item with both selectors: these pods in that namespace.
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: metegate }
          podSelector:
            matchLabels: { app: metegate }
      ports: [{ protocol: TCP, port: 7400 }]
