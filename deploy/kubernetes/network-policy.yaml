# Every pod of the namespace may reach the proxy and nothing else. That leaves out DNS on purpose: the cluster's
# resolver would carry data out in the names that it looks up. Clients find the proxy by its Service's address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-the-proxy
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: egressjail}
          podSelector:
            matchLabels: {app.kubernetes.io/name: egressjail}
      ports:
        - {protocol: TCP, port: 3128}
---
# The proxy takes agents and Prometheus, and reaches DNS and public addresses. Add what `network.private` opens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressjail
  namespace: egressjail
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: egressjail}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: agents}
      ports:
        - {protocol: TCP, port: 3128}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {protocol: TCP, port: 9090}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
