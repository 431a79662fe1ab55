apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - network-policy.yaml
  - proxy.yaml
# The map's name holds a hash of these files, so an edit rolls the replicas.
configMapGenerator:
  - name: egressjail
    namespace: egressjail
    files: [serve.toml, ci.toml]
