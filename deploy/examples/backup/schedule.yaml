# Backs up the claim data-database-0 each night, from a snapshot, with restic. docs/guides/back-up.md explains it.
# Change the lines that are marked EDIT. No step needs a shell.
apiVersion: v1
kind: ConfigMap
metadata:
  name: backup
# What each run creates, and deletes again.
data:
  snapshot.yaml: |
    apiVersion: snapshot.storage.k8s.io/v1
    kind: VolumeSnapshot
    metadata:
      name: holdfast-backup-run
    spec:
      volumeSnapshotClassName: holdfast
      source:
        persistentVolumeClaimName: data-database-0 # EDIT: the claim
  upload.yaml: |
    apiVersion: batch/v1
    kind: Job
    metadata:
      name: backup-upload
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 18000
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          initContainers:
            - &restic
              name: backup
              image: restic/restic:0.18.1
              command: [restic, backup, --host=holdfast, /data]
              env: [{name: RESTIC_CACHE_DIR, value: /tmp/cache}]
              envFrom: [{secretRef: {name: restic}}]
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
                - {name: tmp, mountPath: /tmp}
              securityContext:
                runAsUser: 0
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL], add: [DAC_OVERRIDE]} # to read the files of any user
                seccompProfile: {type: RuntimeDefault}
            # The stale lock of a run that was killed would stop all pruning.
            - <<: *restic
              name: unlock
              command: [restic, unlock]
          containers:
            - <<: *restic
              name: prune
              # EDIT: how many backups to keep
              command: [restic, forget, --host=holdfast, --keep-daily=7, --keep-weekly=4, --prune]
          volumes:
            - {name: tmp, emptyDir: {}}
            - name: data
              ephemeral:
                volumeClaimTemplate:
                  spec:
                    storageClassName: holdfast # a class with no trash
                    accessModes: [ReadWriteOnce]
                    resources: {requests: {storage: 100Mi}} # EDIT: at least the claim's size
                    dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: holdfast-backup-run}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  schedule: "0 3 * * *" # EDIT
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 21600
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: backup
          initContainers:
            # What a run has left if its node was lost.
            - &kubectl
              name: clear
              image: rancher/kubectl:v1.34.1
              command: [kubectl, delete, --filename=/run-objects, --ignore-not-found, --timeout=10m]
              volumeMounts: [{name: objects, mountPath: /run-objects}]
              securityContext:
                runAsUser: 65534
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
            # A sidecar is stopped however the pod ends, so its hook also runs after a failure.
            - <<: *kubectl
              name: clean-up
              restartPolicy: Always
              command: [kubectl, get, jobs, --field-selector=metadata.name=backup-upload, --watch]
              lifecycle:
                preStop:
                  exec:
                    command: [kubectl, delete, --filename=/run-objects, --ignore-not-found, --wait=false]
            - <<: *kubectl
              name: snapshot
              command: [kubectl, create, --filename=/run-objects/snapshot.yaml]
            - <<: *kubectl
              name: await-snapshot
              command:
                [kubectl, wait, volumesnapshot/holdfast-backup-run, "--for=jsonpath={.status.readyToUse}=true", --timeout=30m]
            - <<: *kubectl
              name: upload
              command: [kubectl, create, --filename=/run-objects/upload.yaml]
            # A Job gets its first condition when it succeeds or fails.
            - <<: *kubectl
              name: await-upload
              command: [kubectl, wait, job/backup-upload, "--for=jsonpath={.status.conditions[0].type}", --timeout=6h]
            # Keeps what restic has printed, since its pod is deleted.
            - <<: *kubectl
              name: log
              command: [kubectl, logs, --selector=job-name=backup-upload, --all-containers, --ignore-errors, --tail=-1]
          containers:
            - <<: *kubectl
              name: verdict
              command: [kubectl, wait, job/backup-upload, --for=condition=SuccessCriteriaMet, --timeout=0]
          volumes:
            - {name: objects, configMap: {name: backup}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: backup
# RBAC cannot limit `create` to a name, and the name of a Job's pod is random.
rules:
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [create]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    resourceNames: [holdfast-backup-run]
    verbs: [get, list, watch, delete]
  - {apiGroups: [batch], resources: [jobs], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], resourceNames: [backup-upload], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: backup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: backup}
subjects: [{kind: ServiceAccount, name: backup}]
