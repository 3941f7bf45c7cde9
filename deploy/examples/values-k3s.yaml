# Holdfast in place of the local-path provisioner that k3s ships.
#
# Restart every k3s server with `--disable local-storage` first. That removes k3s's provisioner, ConfigMap and class,
# and leaves the volumes. The chart then owns the ConfigMap and the class:
#   helm install holdfast deploy/chart -f deploy/examples/values-k3s.yaml
#   kubectl holdfast migrate
localPath:
  enabled: true
  namespace: holdfast-system
  scripts: false
  data:
    # If k3s has --default-local-storage-path, give that path here.
    config.json: |
      {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/lib/rancher/k3s/storage"]}]}
    setup: |
      #!/bin/sh
      set -eu
      mkdir -m 0777 -p "$VOL_DIR"
      chmod 700 "$VOL_DIR/.."
  classes:
    - name: local-path
      provisioner: rancher.io/local-path
      default: true
      reclaimPolicy: Delete
      volumeBindingMode: WaitForFirstConsumer
      annotations:
        defaultVolumeType: local
