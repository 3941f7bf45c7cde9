namespace:
  # Holdfast is installed here, whatever the release's namespace.
  name: holdfast-system
  # Turn this off if something else makes it, such as --create-namespace, and give it the Pod Security level
  # "privileged". A namespace that the chart has made stays when the release goes, as the CRDs do.
  create: true

image:
  repository: localhost/holdfast
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent

# Secrets in Holdfast's namespace, such as [{name: registry}]. Helper pods get them too.
imagePullSecrets: []

# Where volumes go. This becomes ConfigMap holdfast-config, which is applied without a restart.
# For a disk of its own, add mountPoint, such as /mnt/nvme0: no volume is made unless the paths lie on that very mount.
# On the kubelet's file system, add reserve: 20%, since the kubelet evicts pods below 15% free.
pools:
  - name: default
    paths: [/var/lib/holdfast]

# The bounds of onNodeLoss: recreate and failover. This goes into holdfast-config too.
nodeLoss:
  # Nothing is recreated or fails over by itself while more than this share of the nodes is gone with its data.
  maxShare: 40%
  # Besides StatefulSets, the owners that make a deleted claim again, such as Cluster.postgresql.cnpg.io.
  ownerKinds: []

# The bounds of moves and clones, which go into holdfast-config too. maxPerNode (2) is how many volumes a node sends at
# once, and how many it receives. bandwidth, such as 100Mi, caps what a node sends each second.
# evictableHolders lists label selectors of the pods that are evicted so that a volume can follow another pod. The
# default is [app.kubernetes.io/component=affinity-assistant], for Tekton.
# maxDowntime (10s) is the longest last round for which a move evicts a pod. maxRetiring (2) is how many pods' volumes
# leave retiring nodes at once.
moves: {}

capacity:
  # Tells the scheduler how much room each node has. Turn it off for Karpenter, and for Cluster Autoscaler before
  # 1.33.5, 1.34.4 and 1.35.1: they add no node for a pod that lacks only storage.
  enabled: true

limits:
  # Allows the class parameter limit, and block volumes. It makes the agent privileged.
  enabled: false

snapshots:
  # Serves VolumeSnapshots, and makes the VolumeSnapshotClass holdfast, whenever the cluster has the snapshot CRDs.
  # Install those and the snapshot-controller yourself, before or after Holdfast.
  enabled: true

events:
  # Writes the Events that every volume gets: ProvisioningSucceeded, and Erasing or Trashed. Without them, a volume costs
  # the API server two requests less. They are logged either way, and every other Event is always written.
  routine: true

# Takes over from rancher/local-path-provisioner. `kubectl holdfast migrate` prints the values for your cluster.
localPath:
  enabled: false
  # Its Helm chart uses cluster.local/<release's full name>.
  provisioners: [rancher.io/local-path]
  # Of its ConfigMap, and of the pods that run its scripts. It must exist. k3s uses kube-system.
  namespace: local-path-storage
  configMap: local-path-config
  # Lets the controller create pods in that namespace. Only scripts and commands of your own need that.
  scripts: true
  # Of those pods. If empty: the old install's, or holdfast-helper when the chart makes the ConfigMap.
  serviceAccount: ""
  allowUnsafeHelperPodTemplate: false
  # If set, the chart makes the ConfigMap, with these keys: config.json, and perhaps setup, teardown, helperPod.yaml.
  data: {}
  # StorageClasses for the chart to make, as in `classes`, and with provisioner and volumeBindingMode.
  classes: []

rbac:
  # Lets the controller delete claims and pods in every namespace. onNodeLoss: recreate and failover need that, and so
  # does a pod that is scheduled onto a node just as its volume leaves.
  recreate: true
  # Lets it evict pods in every namespace. It does so for a move with --evict, for onNodeRetire: move, and for the pods
  # that moves.evictableHolders selects.
  evict: true
  # Adds the roles holdfast-view and holdfast-edit to the built-in view, edit and admin, so that teams can use the plugin
  # in their own namespaces.
  aggregate: true

# StorageClasses. Each needs only a name; mountOptions, labels and annotations are passed on too. Unless one has
# allowedTopologies, it gets those of its pool's nodeSelector.
classes:
  - name: holdfast
    # Make it the cluster's default class.
    default: false
    reclaimPolicy: Delete
    allowVolumeExpansion: true
    parameters: {}

controller:
  replicas: 2
  # No memory limit: the need grows with the cluster, as docs/reference/performance.md shows.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # A full disk is when cleanup is needed most.
    - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}

agent:
  resources:
    requests: {cpu: 5m, memory: 16Mi}
  nodeSelector:
    kubernetes.io/os: linux
  # A node without an agent gets no volumes and no cleanup.
  tolerations:
    - operator: Exists

# The second container of each agent's pod, which pauses pods for snapshots, clones and standbys.
guard:
  resources:
    requests: {cpu: 1m, memory: 4Mi}

# For agents and helper pods, which must make folders on the node and erase files that are labelled for any pod.
# It has no effect without SELinux.
seLinuxOptions:
  type: spc_t

openshift:
  # Lets agents and helper pods use the SecurityContextConstraint privileged, and the controller nonroot-v2.
  enabled: false

log:
  # text or json
  format: text
  # error, warn, info, debug or trace
  level: info

monitoring:
  # Has the Prometheus Operator scrape the controllers. It needs that operator's CRDs, as rules does.
  podMonitor:
    enabled: false
    # What your Prometheus selects monitors by, such as {release: kube-prometheus-stack}.
    labels: {}
    interval: 30s
  # A PrometheusRule with the alerts of files/alerts.yaml.
  rules:
    enabled: false
    labels: {}
    # Names of alerts to leave out.
    disabled: []
  # A ConfigMap with files/dashboard.json, for Grafana's sidecar.
  dashboard:
    enabled: false
    # Holdfast's namespace if empty.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

networkPolicy:
  # Lets only agents reach the controller and each other. Outgoing traffic is not restricted.
  enabled: false
  # Who may reach port 8080, which has the metrics and the probes. An empty list admits only the pod's own node.
  httpFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

podDisruptionBudget:
  # Has drains evict one controller at a time.
  enabled: false
  maxUnavailable: 1
