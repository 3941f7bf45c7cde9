---
# Source: holdfast/templates/priority.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: holdfast-placeholder
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: placeholder
description: For the pods with which Holdfast asks the scheduler where a volume should move.
# Below any ordinary pod, and above the -10 at which Cluster Autoscaler stops adding nodes.
value: -1
preemptionPolicy: Never

---
# Source: holdfast/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    # Only this level admits hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
# Source: holdfast/templates/namespace.yaml
# GKE admits critical pods outside kube-system only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: holdfast-critical-pods
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: quota
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]

---
# Source: holdfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
automountServiceAccountToken: true
---
# Source: holdfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
automountServiceAccountToken: true
---
# Source: holdfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-helper
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: helper
automountServiceAccountToken: false
---
# Source: holdfast/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast-config
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
data:
  config.yaml: |
    nodeLoss:
      maxShare: 40%
      ownerKinds: []
    pools:
    - name: default
      paths:
      - /var/lib/holdfast

---
# Source: holdfast/templates/classes.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: class
provisioner: holdfast.storage
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true

---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: leaders.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Namespaced
  names: {kind: Leader, plural: leaders, singular: leader}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: .spec.address}
      schema:
        openAPIV3Schema:
          description: Where agents find the leading controller. Whoever can write it commands every agent.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [address, certificate]
              properties:
                address: {type: string, description: An IP address and a port.}
                certificate: {type: string, description: "The only certificate that agents trust, as PEM."}
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disks.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Cluster
  names: {kind: Disk, plural: disks, singular: disk}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: '.metadata.annotations.holdfast\.storage/node'}
        - {name: Path, type: string, jsonPath: '.metadata.annotations.holdfast\.storage/pool-path'}
        - {name: Present, type: boolean, jsonPath: .status.present}
        - {name: Orphans, type: integer, jsonPath: .status.orphanCount}
        - {name: Trash, type: integer, jsonPath: .status.trashCount}
        - {name: ID, type: string, jsonPath: .status.diskId, priority: 1}
      schema:
        openAPIV3Schema:
          description: What was last seen at one pool path of one node. The controller writes it.
          type: object
          properties:
            status:
              type: object
              required: [diskId, mountPoint, present, orphanCount, orphans, missing]
              properties:
                diskId: {type: string, description: The random ID that is stored in the pool path.}
                mountPoint: {type: string, description: Where its file system is mounted.}
                present: {type: boolean, description: "False once the path shows this disk no more, or the Node is gone."}
                orphanCount: {type: integer, description: The volumes here that no PV names. They are kept.}
                missing:
                  description: The listed orphans that have a record and no directory.
                  type: array
                  items: {type: string}
                orphans:
                  description: The records of the first 500 orphans, by name.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                rebound:
                  description: The volumes that have been given to a claim which no PV of theirs names, each with that claim.
                  type: object
                  additionalProperties: {type: string}
                transits:
                  description: The volumes that a move or a clone has sealed here, or has a copy of, each with its ticket.
                  type: object
                  additionalProperties: {type: string}
                snapshots:
                  description: The whole snapshots here, whether or not a VolumeSnapshotContent names them.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                standbys:
                  description: By ID, the standbys here of volumes on other nodes, each with the name of its PV.
                  type: object
                  additionalProperties: {type: string}
                trashCount: {type: integer, description: The deleted volumes here that are kept.}
                trash:
                  description: Of many, the latest 500, the 500 that expire last and the 100 that expire next. Times are in seconds since 1970.
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      record: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      since: {type: integer, format: int64}
                      until: {type: integer, format: int64}
                      protectsNode: {type: boolean}
                      claimCreated: {type: integer, format: int64}
                      replaced: {type: boolean}
                      bytes: {type: integer, format: int64}
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: surveys.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Cluster
  names: {kind: Survey, plural: surveys, singular: survey}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: '.metadata.annotations.holdfast\.storage/node'}
        - {name: Path, type: string, jsonPath: '.metadata.annotations.holdfast\.storage/pool-path'}
        - {name: Current, type: boolean, jsonPath: .status.current}
      schema:
        openAPIV3Schema:
          description: The latest figures of one pool path of one node. The controller writes it, for the plugin.
          type: object
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              # Or the object would list each volume a second time, among its managed fields.
              x-kubernetes-map-type: atomic
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Cluster
  names: {kind: VolumeMove, plural: volumemoves, singular: volumemove}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.claim.namespace}
        - {name: Claim, type: string, jsonPath: .spec.claim.name}
        - {name: To, type: string, jsonPath: .status.to}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Bytes, type: integer, jsonPath: .status.bytes}
        - {name: Total, type: integer, jsonPath: .status.totalBytes}
        - {name: Round, type: integer, jsonPath: .status.rounds.current}
        - {name: Left, type: integer, jsonPath: .status.rounds.leftBytes}
        - {name: Downtime(s), type: integer, jsonPath: .status.rounds.downtimeSeconds}
        - {name: Reason, type: string, jsonPath: .status.reason}
      schema:
        openAPIV3Schema:
          description: Moves a claim's volume to another node or disk. Deleting it before the switch cancels it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [claim]
              x-kubernetes-validations:
                - rule: >-
                    self.claim == oldSelf.claim
                    && (has(self.to) ? has(oldSelf.to) && self.to == oldSelf.to : !has(oldSelf.to))
                    && (has(self.toPool) ? has(oldSelf.toPool) && self.toPool == oldSelf.toPool : !has(oldSelf.toPool))
                    && (has(self.toPath) ? has(oldSelf.toPath) && self.toPath == oldSelf.toPath : !has(oldSelf.toPath))
                    && (has(self.together) ? has(oldSelf.together) && self.together == oldSelf.together : !has(oldSelf.together))
                    && (has(self.follows) ? has(oldSelf.follows) && self.follows == oldSelf.follows : !has(oldSelf.follows))
                    && (has(self.retires) ? has(oldSelf.retires) && self.retires == oldSelf.retires : !has(oldSelf.retires))
                    && (has(self.failover) ? has(oldSelf.failover) && self.failover == oldSelf.failover : !has(oldSelf.failover))
                  message: >-
                    A move cannot be edited, but for evict and maxDowntimeSeconds. Delete it and create another.
                - rule: has(self.to) || !(has(self.toPool) || has(self.toPath))
                  message: toPool and toPath need to, which may be the volume's own node.
                - rule: '!has(self.failover) || !(has(self.to) || has(self.follows) || has(self.retires) || has(self.evict))'
                  message: A failover goes to the standby's node, and takes only claim and together.
              properties:
                claim:
                  type: object
                  required: [namespace, name]
                  properties:
                    namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                # Without it, the scheduler chooses.
                to: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                toPool: {type: string, minLength: 1, maxLength: 253}
                toPath: {type: string, pattern: ^/, maxLength: 4096}
                evict:
                  description: Evict the pods that use the volume, once little is left to copy.
                  type: boolean
                maxDowntimeSeconds:
                  description: Evict only if the last round is expected to take no longer. By default, moves.maxDowntime.
                  type: integer
                  format: int64
                  minimum: 1
                # Set by Holdfast on a move that onNodeRetire has made.
                retires: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                failover:
                  description: The volume is lost, and its standby takes its place. What was written since is lost too.
                  type: object
                  properties:
                    automatic: {type: boolean, description: Set by Holdfast on a move that onNodeLoss has made.}
                together:
                  description: All the claims of that namespace which must end on one node. Each needs a move of its own.
                  type: array
                  maxItems: 100
                  items: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                follows:
                  description: Set by Holdfast on a move that followPod has made.
                  type: object
                  required: [pod, maxBytes]
                  properties:
                    pod: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    maxBytes: {type: integer, format: int64, minimum: 0}
                    evicts: {type: boolean}
            status:
              description: The journal. Whoever can write it can have any PV made.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase: {type: string}
                reason: {type: string}
                bytes: {type: integer, format: int64}
                totalBytes: {type: integer, format: int64}
                to: {type: string}
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diskrequests.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Cluster
  names: {kind: DiskRequest, plural: diskrequests, singular: diskrequest}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Done, type: boolean, jsonPath: .status.done}
        - {name: Reason, type: string, jsonPath: .status.reason}
      schema:
        openAPIV3Schema:
          description: How the plugin restores or purges data that has no PV, or rolls a volume back. Whoever can create one can erase such data.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [node, poolPath, diskId, action]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: A request cannot be edited.}
              properties:
                node: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                poolPath: {type: string}
                diskId: {type: string}
                action:
                  type: object
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    restore:
                      type: object
                      required: [name, claim]
                      properties:
                        name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        claim:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    bringBack:
                      type: object
                      required: [name, claim, claimUid, keepSeconds]
                      properties:
                        name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        claim:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        claimUid: {type: string}
                        keepSeconds: {type: integer, minimum: 0}
                    purgeTrash: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    purgeOrphan: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    purgeStray: {type: string}
                    purgeSnapshot: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    rollBack:
                      type: object
                      required: [volume, snapshot, snapshotUid, keepSeconds]
                      properties:
                        volume: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        snapshot:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        snapshotUid: {type: string}
                        keepSeconds: {type: integer, minimum: 1, maximum: 4294967295}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                done: {type: boolean}
                reason: {type: string}
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumequeries.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Namespaced
  names: {kind: VolumeQuery, plural: volumequeries, singular: volumequery}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Done, type: boolean, jsonPath: .status.done}
        - {name: Reason, type: string, jsonPath: .status.reason}
      schema:
        openAPIV3Schema:
          description: How the plugin asks the controller about one namespace's volumes. It changes nothing, and is removed soon after its answer.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [question]
              properties:
                after: {type: string, maxLength: 8192}
                question:
                  type: object
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    volumes: {type: object}
                    trash: {type: object}
                    snapshots: {type: object}
                    explain:
                      type: object
                      required: [claim]
                      properties:
                        claim: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        isClassless: {type: boolean}
                        warnings: {type: object, maxProperties: 64, additionalProperties: {type: string, maxLength: 2048}}
                        standbyWarning: {type: string, maxLength: 2048}
                        standbyWarnedAt: {type: integer}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                done: {type: boolean}
                reason: {type: string}
---
# Source: holdfast/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumerequests.holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: api
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: holdfast.storage
  scope: Namespaced
  names: {kind: VolumeRequest, plural: volumerequests, singular: volumerequest}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Done, type: boolean, jsonPath: .status.done}
        - {name: Reason, type: string, jsonPath: .status.reason}
      schema:
        openAPIV3Schema:
          description: How the plugin asks the controller to restore or roll back a claim of one namespace. It is removed soon after its answer.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              minProperties: 1
              maxProperties: 1
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: A request cannot be edited.}
              properties:
                restore:
                  type: object
                  required: [name, claim, claimUid]
                  properties:
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    claim: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    claimUid: {type: string, maxLength: 64}
                rollBack:
                  type: object
                  required: [claim, claimUid, snapshot, snapshotUid, keepSeconds]
                  properties:
                    claim: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    claimUid: {type: string, maxLength: 64}
                    snapshot: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                    snapshotUid: {type: string, maxLength: 64}
                    keepSeconds: {type: integer, minimum: 1, maximum: 4294967295}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                done: {type: boolean}
                reason: {type: string}

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-controller
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [holdfast.storage]
    resources: [disks, surveys]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumemoves]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [diskrequests]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumequeries, volumerequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [holdfast.storage]
    resources: [volumemoves/status, diskrequests/status, volumequeries/status, volumerequests/status]
    verbs: [patch]
  # Its age tells a namespace from an earlier one of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list, watch, create]
  # To delete one of these deletes every snapshot, and must erase none.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [volumesnapshots.snapshot.storage.k8s.io, volumesnapshotcontents.snapshot.storage.k8s.io]
    verbs: [get]
  # Only these say that a node has drifted.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
# Source: holdfast/templates/tenant-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-view
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: tenant
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # A query changes nothing.
  - apiGroups: [holdfast.storage]
    resources: [volumequeries]
    verbs: [create, get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch]
---
# Source: holdfast/templates/tenant-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-edit
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: tenant
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [holdfast.storage]
    resources: [volumequeries, volumerequests]
    verbs: [create, get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, create, update, patch, delete]

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-controller
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-controller}
subjects:
  - {kind: ServiceAccount, name: holdfast-controller, namespace: "holdfast-system"}
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-config]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-config-applied]
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [holdfast-controller]
    verbs: [get, list, watch, update]
  - apiGroups: [holdfast.storage]
    resources: [leaders]
    resourceNames: [holdfast-controller]
    verbs: [list, watch, create, patch]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [holdfast.storage]
    resources: [leaders]
    resourceNames: [holdfast-controller]
    verbs: [list, watch]
  # With these, a stopping agent tells a removal from a restart.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: ["holdfast-system"]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [holdfast-agent]
    verbs: [get]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-controller}
subjects:
  - {kind: ServiceAccount, name: holdfast-controller, namespace: "holdfast-system"}
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-agent}
subjects:
  - {kind: ServiceAccount, name: holdfast-agent, namespace: "holdfast-system"}

---
# Source: holdfast/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-agent
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: agent
  # No running pod depends on an agent, so many can restart at once.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: agent
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
        kubectl.kubernetes.io/default-container: agent
        # It must outlast the drain, to send the volumes that leave.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: holdfast-agent
      # An agent ends at once unless a disk hangs, and the controller then removes its pod.
      terminationGracePeriodSeconds: 10
      priorityClassName: system-node-critical
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Only Holdfast lifts this taint.
        - {key: holdfast.storage/evicting, operator: Exists, effect: NoSchedule}
        - operator: Exists
      containers:
        - name: agent
          command: [holdfast-agent, serve]
          resources:
            requests:
              cpu: 5m
              memory: 16Mi
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 3
            timeoutSeconds: 3
          image: "localhost/holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: HOLDFAST_LOG_FORMAT, value: "text"}
            - {name: HOLDFAST_LOG_LEVEL, value: "info"}
            - {name: HOLDFAST_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOLDFAST_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: health, containerPort: 8080}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            # The whole root, since pools change without a restart and a disk may be mounted above a pool path later.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: token, mountPath: /var/run/secrets/holdfast.storage, readOnly: true}
            - {name: run, mountPath: /run/holdfast}
        # Pauses pods for the last round of a copy. It is a container of its own so that they go on if the agent dies.
        - name: guard
          command: [holdfast-agent, guard]
          image: "localhost/holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: HOLDFAST_LOG_FORMAT, value: "text"}
            - {name: HOLDFAST_LOG_LEVEL, value: "info"}
          resources:
            requests:
              cpu: 1m
              memory: 4Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: run, mountPath: /run/holdfast}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
        # On the node, so that the next guard knows which pods this one has left paused.
        - name: run
          hostPath: {path: /run/holdfast, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: holdfast.storage, expirationSeconds: 3600, path: token}

---
# Source: holdfast/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast-controller
  namespace: "holdfast-system"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/component: controller
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
    spec:
      serviceAccountName: holdfast-controller
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Only Holdfast lifts this taint.
        - {key: holdfast.storage/evicting, operator: Exists, effect: NoSchedule}
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/disk-pressure
          operator: Exists
      affinity:
        # Only preferred, so that a cluster of one node works.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: holdfast
                    app.kubernetes.io/component: controller
      containers:
        - name: controller
          command: [holdfast-controller]
          args: ["--helper-selinux-options={\"type\":\"spc_t\"}"]
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 3
            timeoutSeconds: 3
          image: "localhost/holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: HOLDFAST_LOG_FORMAT, value: "text"}
            - {name: HOLDFAST_LOG_LEVEL, value: "info"}
            - {name: HOLDFAST_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HOLDFAST_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOLDFAST_SNAPSHOTS, value: "true"}
          ports:
            - {name: agents, containerPort: 9443}
            - {name: health, containerPort: 8080}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

---
# Source: holdfast/templates/driver.yaml
# Holdfast is no CSI driver. This only has the scheduler heed CSIStorageCapacity, which is published while it exists.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: holdfast.storage
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/component: class
spec:
  attachRequired: false
  storageCapacity: true
