# The bridge between this cluster and a pool, with no more rights than it uses.
# Of the two replicas, the one that holds the Lease is active.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tallyard-bridge, namespace: tallyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tallyard-bridge}
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # These jobs get no pods until their PodGroup is admitted. It reads whose they are.
  - apiGroups: [batch.volcano.sh, kubeflow.org]
    resources: [jobs, jaxjobs, mpijobs, mxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules]
    verbs: [list, watch]
  # It makes the claims of extended resources that DRA serves.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, update, create]
  # Since Kubernetes 1.36, an allocation needs both.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tallyard-bridge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tallyard-bridge}
subjects:
  - {kind: ServiceAccount, name: tallyard-bridge, namespace: tallyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tallyard-bridge, namespace: tallyard}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tallyard-bridge, namespace: tallyard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tallyard-bridge}
subjects:
  - {kind: ServiceAccount, name: tallyard-bridge, namespace: tallyard}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tallyard-bridge
  namespace: tallyard
  labels: &labels {app.kubernetes.io/name: tallyard, app.kubernetes.io/component: bridge}
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: tallyard-bridge
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: bridge
          image: tallyard:latest
          imagePullPolicy: IfNotPresent
          args: [kubernetes, --lease-namespace=tallyard, --confine-roles, --web-host=0.0.0.0, --web-port=6067]
          envFrom:
            - configMapRef: {name: tallyard}
          env:
            - name: TALLYARD_WEB_TOKEN
              valueFrom:
                secretKeyRef: {name: tallyard-web, key: token}
          ports:
            - {name: web, containerPort: 6067}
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
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
