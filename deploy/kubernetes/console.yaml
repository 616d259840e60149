# The console talks to Kafka alone: its account has no role and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tallyard-console
  namespace: tallyard
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tallyard-console
  namespace: tallyard
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tallyard-console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tallyard-console}
    spec:
      serviceAccountName: tallyard-console
      # Service links would add TALLYARD_* variables that are no settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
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
        - name: console
          image: tallyard:latest
          imagePullPolicy: IfNotPresent
          args: [console, --web-host=0.0.0.0, --web-port=8066, --web-allow-host=tallyard-console.tallyard.svc, --log-format=json]
          envFrom:
            - configMapRef: {name: tallyard}
            - secretRef: {name: tallyard-kafka, optional: true}
          env:
            - name: TALLYARD_WEB_TOKEN
              valueFrom:
                secretKeyRef: {name: tallyard-web, key: token}
          ports:
            - {name: web, containerPort: 8066}
          readinessProbe:
            httpGet: {path: /health, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since loading a large snapshot holds up the answer.
          livenessProbe:
            httpGet: {path: /health, port: web}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext: *locked-down
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/tallyard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {sizeLimit: 4Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: tallyard-console
  namespace: tallyard
spec:
  selector: {app.kubernetes.io/name: tallyard-console}
  ports:
    - {name: web, port: 8066, targetPort: web}
