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
    resources: [nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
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
    resources: [deviceclasses, resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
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
          args: [kubernetes, --lease-namespace=tallyard]
          envFrom:
            - configMapRef: {name: tallyard}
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
