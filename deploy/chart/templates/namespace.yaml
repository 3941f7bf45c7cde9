{{- if .Values.namespace.create }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace.name | quote }}
  labels:
    app.kubernetes.io/name: holdfast
    # Only this level admits hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
    {{- if (.Values.openshift).enabled }}
    # The cluster's default node selector would keep agents and helpers off some nodes.
    openshift.io/node-selector: ""
    {{- end }}
---
{{- end }}
# GKE admits critical pods outside kube-system only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
{{ include "holdfast.metadata" (list . "holdfast-critical-pods" "quota") }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
