{{- /* What a team needs for the plugin in its own namespace. The role edit has all of view, and admin all of edit. */ -}}
{{- $aggregates := dig "aggregate" true .Values.rbac -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-view
  labels:
    {{- include "holdfast.labels" "tenant" | nindent 4 }}
    {{- if $aggregates }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  # A query changes nothing.
  - apiGroups: [holdfast.storage]
    resources: [volumequeries]
    verbs: [create, get]
  {{- if include "holdfast.snapshots" . }}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-edit
  labels:
    {{- include "holdfast.labels" "tenant" | nindent 4 }}
    {{- if $aggregates }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [holdfast.storage]
    resources: [volumequeries, volumerequests]
    verbs: [create, get]
  {{- if include "holdfast.snapshots" . }}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, create, update, patch, delete]
  {{- end }}
