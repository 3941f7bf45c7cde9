# A class for data that matters: a deleted claim's volume stays in the trash for three days.
# `kubectl holdfast trash` lists it, and `kubectl holdfast restore` brings it back.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: holdfast-database
provisioner: holdfast.storage
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
parameters:
  keepDeletedFor: 72h
---
# A stand-in for a database. It notes each start in its volume, the claim data-database-0.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  serviceName: database
  replicas: 1
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: database
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - |
              trap 'exit 0' TERM
              date >>/data/starts
              cat /data/starts
              while :; do sleep 3600 & wait; done
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: holdfast-database
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Mi}}
