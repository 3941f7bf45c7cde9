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
{{- include "holdfast.classSettings" . }}
{{- with .allowedTopologies | default (include "holdfast.topologies" (list $ .) | fromYamlArray) }}
allowedTopologies:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
