# Restores the latest backup into a new claim. Of the old cluster, it needs only the Secret `restic`.
# Change the lines that are marked EDIT.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-database-0 # EDIT: the name that your workload expects
spec:
  storageClassName: holdfast # EDIT
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Mi}} # EDIT
---
apiVersion: batch/v1
kind: Job
metadata:
  name: restore
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      initContainers:
        # If the claim was there already, restic would write over its files.
        - name: check
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - |
              files=$(find /restore/data -mindepth 1 -maxdepth 1 ! -name lost+found)
              [ -z "$files" ] || { echo "The claim is not empty: restore into a new one."; exit 1; }
          volumeMounts: &mounts
            - {name: data, mountPath: /restore/data}
            - {name: tmp, mountPath: /tmp}
          securityContext: &rights
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]} # to restore owners and modes
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: restore
          image: restic/restic:0.18.1
          # The backup holds the folder /data, so the volume's own owner and mode come back too.
          command: [restic, restore, latest, --host=holdfast, --target=/restore, --verify]
          env: [{name: RESTIC_CACHE_DIR, value: /tmp/cache}]
          envFrom: [{secretRef: {name: restic}}]
          volumeMounts: *mounts
          securityContext: *rights
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: data-database-0}} # EDIT: the same name
