apiVersion: apps/v1
kind: Deployment
{{ include "holdfast.metadata" (list . "holdfast-controller" "controller") }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "holdfast.labels" "controller" | nindent 6 }}
  template:
    {{- include "holdfast.podMetadata" "controller" | nindent 4 }}
    spec:
      serviceAccountName: holdfast-controller
      priorityClassName: system-cluster-critical
      {{- include "holdfast.pod" (list . .Values.controller) | nindent 6 }}
      affinity:
        # Only preferred, so that a cluster of one node works.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "holdfast.labels" "controller" | nindent 20 }}
      containers:
        - name: controller
          command: [holdfast-controller]
          {{- with .Values.seLinuxOptions }}
          args: [{{ print "--helper-selinux-options=" (toJson .) | quote }}]
          {{- end }}
          {{- include "holdfast.container" (list . .Values.controller) | nindent 10 }}
            - {name: HOLDFAST_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HOLDFAST_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if not (dig "routine" true (.Values.events | default dict)) }}
            - {name: HOLDFAST_NO_ROUTINE_EVENTS, value: "true"}
            {{- end }}
            {{- if include "holdfast.snapshots" . }}
            - {name: HOLDFAST_SNAPSHOTS, value: "true"}
            {{- end }}
          ports:
            - {name: agents, containerPort: 9443}
            - {name: health, containerPort: 8080}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
