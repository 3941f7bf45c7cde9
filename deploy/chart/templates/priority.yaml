apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: holdfast-placeholder
  labels:
    {{- include "holdfast.labels" "placeholder" | nindent 4 }}
description: For the pods with which Holdfast asks the scheduler where a volume should move.
# Below any ordinary pod, and above the -10 at which Cluster Autoscaler stops adding nodes.
value: -1
preemptionPolicy: Never
