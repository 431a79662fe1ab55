apiVersion: v1
kind: Namespace
metadata:
  name: egressjail
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# "restricted" forbids hostNetwork, with which a pod would escape every NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    pod-security.kubernetes.io/enforce: restricted
