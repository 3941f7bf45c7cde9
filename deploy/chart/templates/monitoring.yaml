{{- $labels := include "holdfast.labels" "monitoring" | fromYaml }}
{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: holdfast-controller
  namespace: {{ $.Values.namespace.name | quote }}
  labels:
    {{- merge dict (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "holdfast.labels" "controller" | nindent 6 }}
  podMetricsEndpoints:
    - port: health
      path: /metrics
      # A volume's label "namespace" is its claim's, and must win over the controller's.
      honorLabels: true
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.rules }}
{{- if .enabled }}
{{- $group := first ($.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $disabled := .disabled | default list }}
{{- $names := list }}
{{- $kept := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- if not (has .alert $disabled) }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- range $disabled }}
{{- if not (has . $names) }}
{{- fail (printf "monitoring.rules.disabled names %s, which is none of: %s" . (join ", " $names)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: holdfast
  namespace: {{ $.Values.namespace.name | quote }}
  labels:
    {{- merge dict (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- list (set $group "rules" $kept) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast-dashboard
  namespace: {{ .namespace | default $.Values.namespace.name | quote }}
  labels:
    {{- merge dict (.labels | default dict) $labels | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  holdfast.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
