{{- range .Values.classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "holdfast.classMetadata" (list . "class") }}
provisioner: holdfast.storage
volumeBindingMode: WaitForFirstConsumer
{{- include "holdfast.classSettings" . }}
{{- with .allowedTopologies | default (include "holdfast.topologies" (list $ .) | fromYamlArray) }}
allowedTopologies:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
