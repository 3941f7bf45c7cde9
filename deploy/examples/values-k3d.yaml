# A k3d node is a container. The default pool path would be on its overlay, which Holdfast refuses.
#   helm install holdfast deploy/chart -f deploy/examples/values-k3d.yaml
pools:
  - name: default
    # This lies in one of the node's Docker volumes, and lasts as long as the cluster.
    paths: [/var/lib/rancher/k3s/holdfast]
