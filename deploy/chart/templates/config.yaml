{{- $config := dict "pools" .Values.pools "nodeLoss" .Values.nodeLoss }}
{{- with .Values.moves }}
{{- $_ := set $config "moves" . }}
{{- end }}
{{- with .Values.localPath }}
{{- if .enabled }}
{{- $section := pick . "provisioners" "namespace" "configMap" "allowUnsafeHelperPodTemplate" }}
{{- $account := ternary "local-path-provisioner-service-account" "holdfast-helper" (empty .data) }}
{{- $_ := set $config "localPath" (set $section "serviceAccount" (.serviceAccount | default $account)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "holdfast.metadata" (list . "holdfast-config" "controller") }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
