{{- $namespace := .Release.Namespace | quote }}
{{- range list "laneway-controller" "laneway-node" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}, namespace: {{ $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ . }}, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $namespace }}}
---
{{- end }}
# A node hands in its key. It can read no Secret, so it learns neither the token nor another's key.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: laneway-node, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: laneway-controller, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: laneway-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: laneway-controller}
subjects:
  - {kind: ServiceAccount, name: laneway-controller, namespace: {{ $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: laneway-controller}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattributesclasses, csinodes]
    verbs: [get, list, watch]
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  {{- if .Values.snapshots }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, update, patch]
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
  {{- end }}
