# Makes the restic repository that the Secret `restic` names. Run it once: it fails if the repository exists.
apiVersion: batch/v1
kind: Job
metadata:
  name: backup-init
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: init
          image: restic/restic:0.18.1
          command: [restic, init, --no-cache]
          envFrom: [{secretRef: {name: restic}}]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
