# Cloud instance stores, on nodes that Karpenter adds and removes. The data goes with its node, unless it moves.
#   helm install holdfast deploy/chart -f deploy/examples/values-karpenter.yaml

# Karpenter ignores published capacity, and may add no node for a pod that lacks only storage.
capacity:
  enabled: false

pools:
  - name: default
    # Give this label to the NodePool's template. The classes are kept to it, so Karpenter adds the right kind of node.
    nodeSelector: {disk: instance-store}
    # Have the node's start-up script format the instance store and mount it at /mnt/instance-store.
    paths: [/mnt/instance-store/holdfast]
    # On Bottlerocket, /mnt is itself a mount of the system's data disk, which requireMount would accept.
    mountPoint: /mnt/instance-store
    # A stopped instance comes back with a blank disk.
    ephemeral: true

classes:
  # For caches, and databases that copy from their peers. A node is kept while a pod there uses such a volume.
  - name: holdfast
    parameters: {onNodeLoss: recreate, nodeLossGrace: 2m}
  # For data that must last. A volume leaves when its node drifts, expires or is deleted, and the drain waits for that.
  # Use on-demand nodes, and leave the NodePool's terminationGracePeriod unset or longer than a node's volumes take to
  # copy. docs/reference/retiring-nodes.md says where the wait ends.
  - name: holdfast-lasting
    parameters: {onNodeRetire: move}
  # For generic ephemeral volumes.
  - name: holdfast-ephemeral
    parameters: {cleanup: agent, onNodeLoss: recreate, protectNode: never}
