{{- range .Values.classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ required "each entry of classes needs a name" .name | quote }}
  labels:
    {{- include "holdfast.labels" "class" | nindent 4 }}
  {{- if .default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: holdfast.storage
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
allowVolumeExpansion: {{ ne (toString .allowVolumeExpansion) "false" }}
{{- with .parameters }}
parameters:
  {{- range $name, $value := . }}
  {{- if and (eq $name "mode") (not (kindIs "string" $value)) }}
  {{- fail "put the class parameter mode in quotes: YAML reads 0750 as the number 488" }}
  {{- end }}
  {{ $name | quote }}: {{ ternary (toJson $value) $value (kindIs "float64" $value) | quote }}
  {{- end }}
{{- end }}
{{- with .mountOptions }}
mountOptions:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .allowedTopologies | default (include "holdfast.topologies" (list $ .) | fromYamlArray) }}
allowedTopologies:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
