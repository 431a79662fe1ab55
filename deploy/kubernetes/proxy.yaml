apiVersion: apps/v1
kind: Deployment
metadata:
  name: egressjail
  namespace: egressjail
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: egressjail}
  template:
    metadata:
      labels: {app.kubernetes.io/name: egressjail}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause before the stop, the drain, and some room.
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: egressjail}
      containers:
        - name: proxy
          # Built from deploy/Dockerfile; name your own copy.
          image: egressjail:0.1.0
          args: [--config, /etc/egressjail-serve/serve.toml, --drain, "120", --log, "-"]
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # New connections keep coming until every node has heard that this pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/egressjail-serve, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/egressjail, readOnly: true}
            - {name: state, mountPath: /var/lib/egressjail}
      volumes:
        - name: config
          configMap: {name: egressjail}
        - name: secrets
          # Mode 0440.
          secret: {secretName: egressjail, defaultMode: 288}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: egressjail
  namespace: egressjail
spec:
  selector: {app.kubernetes.io/name: egressjail}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: egressjail
  namespace: egressjail
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: egressjail}
