{{- define "holdfast.localPathMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ (index . 0).namespace | quote }}
  labels:
    {{- include "holdfast.labels" "local-path" | nindent 4 }}
{{- end }}

{{- with .Values.localPath }}
{{- if .enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holdfast.localPathMetadata" (list . "holdfast-local-path") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .configMap | quote }}]
    verbs: [list, watch]
  {{- if .scripts }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "holdfast.localPathMetadata" (list . "holdfast-local-path") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-local-path}
subjects:
  - {kind: ServiceAccount, name: holdfast-controller, namespace: {{ $.Values.namespace.name | quote }}}
{{- if .data }}
---
apiVersion: v1
kind: ConfigMap
{{ include "holdfast.localPathMetadata" (list . .configMap) }}
data:
  {{- toYaml .data | nindent 2 }}
{{- if ne .namespace $.Values.namespace.name }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "holdfast.localPathMetadata" (list . "holdfast-helper") }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
{{- range .classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "holdfast.classMetadata" (list . "local-path") }}
provisioner: {{ .provisioner | default (first $.Values.localPath.provisioners) | quote }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
{{- include "holdfast.classSettings" . }}
{{- with .allowedTopologies }}
allowedTopologies:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
