# Talos runs the kubelet in a container, which must see each pool path. From Talos 1.10 it sees user volumes, which
# are mounted at /var/mnt/NAME. Any other path needs an entry in machine.kubelet.extraMounts.
#   helm install holdfast deploy/chart -f deploy/examples/values-talos.yaml
pools:
  # A user volume named "data" on every node.
  - name: default
    paths: [/var/mnt/data/holdfast]
    # /var is itself a mount, which requireMount would accept.
    mountPoint: /var/mnt/data
  # One named "nvme", on the nodes that have this label in machine.nodeLabels.
  - name: fast
    nodeSelector: {disk: nvme}
    paths: [/var/mnt/nvme/holdfast]
    mountPoint: /var/mnt/nvme

classes:
  - name: holdfast
    default: true
  - name: holdfast-fast
    parameters: {pool: fast}
