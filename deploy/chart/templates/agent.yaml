apiVersion: apps/v1
kind: DaemonSet
{{ include "holdfast.metadata" (list . "holdfast-agent" "agent") }}
spec:
  selector:
    matchLabels:
      {{- include "holdfast.labels" "agent" | nindent 6 }}
  # No running pod depends on an agent, so many can restart at once.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    {{- include "holdfast.podMetadata" "agent" | nindent 4 }}
        kubectl.kubernetes.io/default-container: agent
        # It must outlast the drain, to send the volumes that leave.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: holdfast-agent
      # An agent ends at once unless a disk hangs, and the controller then removes its pod.
      terminationGracePeriodSeconds: 10
      priorityClassName: system-node-critical
      {{- include "holdfast.pod" (list . .Values.agent) | nindent 6 }}
      containers:
        - name: agent
          command: [holdfast-agent, serve{{ if .Values.limits.enabled }}, --limits{{ end }}]
          {{- include "holdfast.container" (list . .Values.agent) | nindent 10 }}
            - {name: HOLDFAST_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOLDFAST_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: health, containerPort: 8080}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.limits.enabled }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
            {{- with .Values.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            # The whole root, since pools change without a restart and a disk may be mounted above a pool path later.
            - {name: host, mountPath: /host, mountPropagation: {{ ternary "Bidirectional" "HostToContainer" .Values.limits.enabled -}} }
            - {name: token, mountPath: /var/run/secrets/holdfast.storage, readOnly: true}
            - {name: run, mountPath: /run/holdfast}
        # Pauses pods for the last round of a copy. It is a container of its own so that they go on if the agent dies.
        - name: guard
          command: [holdfast-agent, guard]
          {{- include "holdfast.program" . | nindent 10 }}
          resources:
            {{- toYaml (dig "guard" "resources" dict .Values.AsMap) | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- with .Values.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
        # On the node, so that the next guard knows which pods this one has left paused.
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: holdfast.storage, expirationSeconds: 3600, path: token}
