# A class for many short-lived volumes whose data can be made again.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: holdfast-scratch
provisioner: holdfast.storage
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
parameters:
  # No helper pod is started to erase.
  cleanup: agent
  # A StatefulSet of runners starts again with empty volumes when a node is lost.
  onNodeLoss: recreate
  # Autoscalers may remove the node.
  protectNode: never
  # An idle volume moves when its pod cannot run where it is.
  followPod: "true"
---
# The volume is made for the pod, and erased when the pod is deleted: here, ten minutes after the Job ends.
apiVersion: batch/v1
kind: Job
metadata:
  name: build
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: build
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -ec, "echo built >/scratch/result; cat /scratch/result"]
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                storageClassName: holdfast-scratch
                accessModes: [ReadWriteOnce]
                resources: {requests: {storage: 100Mi}}
