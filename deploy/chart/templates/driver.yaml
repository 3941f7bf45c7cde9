{{- if .Values.capacity.enabled }}
# Holdfast is no CSI driver. This only has the scheduler heed CSIStorageCapacity, which is published while it exists.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: holdfast.storage
  labels:
    {{- include "holdfast.labels" "class" | nindent 4 }}
spec:
  attachRequired: false
  storageCapacity: true
{{- end }}
