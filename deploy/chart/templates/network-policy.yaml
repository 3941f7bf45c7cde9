{{- if .Values.networkPolicy.enabled }}
{{- $fromAgents := dict "controller" (dict "port" 9443) "agent" (dict "port" 9500 "endPort" 9531) }}
{{- range $component, $ports := $fromAgents }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "holdfast.metadata" (list $ (print "holdfast-" $component) $component) }}
spec:
  podSelector:
    matchLabels:
      {{- include "holdfast.labels" $component | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "holdfast.labels" "agent" | nindent 14 }}
      ports:
        - protocol: TCP
          {{- toYaml $ports | nindent 10 }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $.Values.networkPolicy.httpFrom }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - {protocol: TCP, port: 8080}
    {{- end }}
{{- end }}
{{- end }}
