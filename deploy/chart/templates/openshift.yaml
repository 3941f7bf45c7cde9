{{/* Lets an account use a SecurityContextConstraint. Takes a namespace, the account and the constraint. */}}
{{- define "holdfast.constraint" }}
{{- $name := print (index . 1) "-scc" }}
{{- range $kind := list "Role" "RoleBinding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ index $ 0 | quote }}
  labels:
    {{- include "holdfast.labels" "openshift" | nindent 4 }}
{{- if eq $kind "Role" }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ index $ 2 }}]
    verbs: [use]
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ index $ 1 }}, namespace: {{ index $ 0 | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{- if (.Values.openshift).enabled }}
{{- $namespace := .Values.namespace.name }}
{{- include "holdfast.constraint" (list $namespace "holdfast-controller" "nonroot-v2") }}
{{- include "holdfast.constraint" (list $namespace "holdfast-agent" "privileged") }}
{{- include "holdfast.constraint" (list $namespace "holdfast-helper" "privileged") }}
{{- with .Values.localPath }}
{{- if and .enabled .scripts .data (ne .namespace $namespace) }}
{{- include "holdfast.constraint" (list .namespace "holdfast-helper" "privileged") }}
{{- end }}
{{- end }}
{{- end }}
