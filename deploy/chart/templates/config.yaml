apiVersion: v1
kind: ConfigMap
{{ include "holdfast.metadata" (list . "holdfast-config" "controller") }}
data:
  config.yaml: |
    {{- toYaml (dict "pools" .Values.pools "nodeLoss" .Values.nodeLoss) | nindent 4 }}
