{{- range list "controller" "agent" "helper" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "holdfast.metadata" (list $ (print "holdfast-" .) .) }}
automountServiceAccountToken: {{ ne . "helper" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-controller
  labels:
    {{- include "holdfast.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [holdfast.storage]
    resources: [disks, surveys]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumemoves]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [diskrequests]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumequeries, volumerequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumemoves/status, diskrequests/status, volumequeries/status, volumerequests/status]
    verbs: [patch]
  # Its age tells a namespace from an earlier one of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- if .Values.rbac.recreate }}
  - apiGroups: [""]
    resources: [persistentvolumeclaims, pods]
    verbs: [delete]
  {{- end }}
  {{- if dig "evict" true .Values.rbac }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if include "holdfast.snapshots" . }}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list, watch, create]
  # To delete one of these deletes every snapshot, and must erase none.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [volumesnapshots.snapshot.storage.k8s.io, volumesnapshotcontents.snapshot.storage.k8s.io]
    verbs: [get]
  {{- end }}
  # Only these say that a node has drifted.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-controller
  labels:
    {{- include "holdfast.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-controller}
subjects:
  - {kind: ServiceAccount, name: holdfast-controller, namespace: {{ .Values.namespace.name | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.metadata" (list . "holdfast-controller" "controller") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-config]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-config-applied]
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [holdfast-controller]
    verbs: [get, list, watch, update]
  - apiGroups: [holdfast.storage]
    resources: [leaders]
    resourceNames: [holdfast-controller]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.metadata" (list . "holdfast-agent" "agent") }}
rules:
  - apiGroups: [holdfast.storage]
    resources: [leaders]
    resourceNames: [holdfast-controller]
    verbs: [list, watch]
  # With these, a stopping agent tells a removal from a restart.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Values.namespace.name | quote }}]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [holdfast-agent]
    verbs: [get]
{{- range list "controller" "agent" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "holdfast.metadata" (list $ (print "holdfast-" .) .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: holdfast-{{ . }}, namespace: {{ $.Values.namespace.name | quote }}}
{{- end }}
