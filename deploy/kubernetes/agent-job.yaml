# An example, not part of the kustomization. docs/serve.md makes the Secret and the ConfigMap that it names.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
  namespace: agents
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: your-agent:1
          command: [claude, -p, Fix the failing test]
          envFrom:
            - secretRef: {name: egressjail-client}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/egressjail-ca, readOnly: true}
      volumes:
        - name: ca
          configMap: {name: egressjail-ca}
