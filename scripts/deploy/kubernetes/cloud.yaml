# Replicas of the cloud on one PostgreSQL database. docs/deploy.md says how to make the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sensegate
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: sensegate }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sensegate }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sensegate }
      containers:
        - name: cloud
          # Replace this with your own build's name. As it stands, nothing is pulled.
          image: localhost/sensegate-cloud:0.2.0
          args: [serve, "--listen=0.0.0.0:7443", "--web=0.0.0.0:7080", "--address=$(ADDRESS)"]
          env:
            - name: SENSEGATE_DATABASE
              valueFrom:
                secretKeyRef: { name: sensegate, key: database }
            - name: ADDRESS
              valueFrom:
                secretKeyRef: { name: sensegate, key: address }
          ports:
            - { name: grpc, containerPort: 7443 }
            - { name: web, containerPort: 7080 }
          startupProbe: # allows for a long migration
            httpGet: { path: /healthz, port: web }
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /readyz, port: web }
            timeoutSeconds: 5
          livenessProbe: # not /readyz: a restart does not help when the database is down
            httpGet: { path: /healthz, port: web }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/sensegate }
            - name: authority
              mountPath: /var/lib/sensegate/authority.pem
              subPath: authority.pem
              readOnly: true
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - name: authority
          secret:
            secretName: sensegate
            defaultMode: 0440
            items: [{ key: authority.pem, path: authority.pem }]
---
# For gateways and operators. It passes TCP through, as the cloud checks certificates itself.
apiVersion: v1
kind: Service
metadata:
  name: sensegate
spec:
  type: LoadBalancer
  selector: { app.kubernetes.io/name: sensegate }
  ports:
    - { name: grpc, port: 7443, targetPort: grpc, appProtocol: tcp }
---
# The dashboard and metrics are plain HTTP, so they stay inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: sensegate-web
spec:
  selector: { app.kubernetes.io/name: sensegate }
  sessionAffinity: ClientIP
  ports:
    - { name: web, port: 7080, targetPort: web }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sensegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: sensegate }
