# Workers talk to Kafka alone: their account has no role and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tallyard-worker
  namespace: tallyard
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tallyard-worker
  namespace: tallyard
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: tallyard-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tallyard-worker}
    spec:
      serviceAccountName: tallyard-worker
      # Service links would add TALLYARD_* variables that are no settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tallyard-worker}
      # Numba reads compiled kernels only from a directory that it could write.
      initContainers:
        - name: kernels
          image: tallyard:latest
          imagePullPolicy: IfNotPresent
          command: [cp, -R, /var/cache/tallyard/., /kernels]
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
      containers:
        - name: worker
          image: tallyard:latest
          imagePullPolicy: IfNotPresent
          args: [worker, --web-host=0.0.0.0, --web-port=6066, --log-format=json]
          envFrom:
            - configMapRef: {name: tallyard}
            - secretRef: {name: tallyard-kafka, optional: true}
          env:
            - name: TALLYARD_WEB_TOKEN
              valueFrom:
                secretKeyRef: {name: tallyard-web, key: token}
          ports:
            - {name: web, containerPort: 6066}
          readinessProbe:
            httpGet: {path: /ready, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since loading a large snapshot holds up the answer.
          livenessProbe:
            httpGet: {path: /health, port: web}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext: *locked-down
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/tallyard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
---
# Headless, so that Prometheus finds every worker, recovering ones too.
apiVersion: v1
kind: Service
metadata:
  name: tallyard-worker
  namespace: tallyard
  labels: {app.kubernetes.io/name: tallyard-worker}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tallyard-worker}
  ports:
    - {name: web, port: 6066, targetPort: web}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tallyard-worker
  namespace: tallyard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tallyard-worker}
