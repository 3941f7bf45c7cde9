{{- /* A schema would drop each field that a record gains. */ -}}
{{- $record := "{type: object, x-kubernetes-preserve-unknown-fields: true}" -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: leaders.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disks.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
                  items: {{ $record }}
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
                      record: {{ $record }}
                      since: {type: integer, format: int64}
                      until: {type: integer, format: int64}
                      protectsNode: {type: boolean}
                      claimCreated: {type: integer, format: int64}
                      replaced: {type: boolean}
                      bytes: {type: integer, format: int64}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: surveys.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
{{- $name := "{type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
                    {{- range list "to" "toPool" "toPath" "together" "follows" "retires" "failover" }}
                    && (has(self.{{ . }}) ? has(oldSelf.{{ . }}) && self.{{ . }} == oldSelf.{{ . }} : !has(oldSelf.{{ . }}))
                    {{- end }}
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
                    namespace: {{ $name }}
                    name: {{ $name }}
                # Without it, the scheduler chooses.
                to: {{ $name }}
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
                retires: {{ $name }}
                failover:
                  description: The volume is lost, and its standby takes its place. What was written since is lost too.
                  type: object
                  properties:
                    automatic: {type: boolean, description: Set by Holdfast on a move that onNodeLoss has made.}
                together:
                  description: All the claims of that namespace which must end on one node. Each needs a move of its own.
                  type: array
                  maxItems: 100
                  items: {{ $name }}
                follows:
                  description: Set by Holdfast on a move that followPod has made.
                  type: object
                  required: [pod, maxBytes]
                  properties:
                    pod: {{ $name }}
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: diskrequests.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
                node: {{ $name }}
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
                        name: {{ $name }}
                        claim:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {{ $name }}
                            name: {{ $name }}
                    bringBack:
                      type: object
                      required: [name, claim, claimUid, keepSeconds]
                      properties:
                        name: {{ $name }}
                        claim:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {{ $name }}
                            name: {{ $name }}
                        claimUid: {type: string}
                        keepSeconds: {type: integer, minimum: 0}
                    purgeTrash: {{ $name }}
                    purgeOrphan: {{ $name }}
                    purgeStray: {type: string}
                    purgeSnapshot: {{ $name }}
                    rollBack:
                      type: object
                      required: [volume, snapshot, snapshotUid, keepSeconds]
                      properties:
                        volume: {{ $name }}
                        snapshot:
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {{ $name }}
                            name: {{ $name }}
                        snapshotUid: {type: string}
                        keepSeconds: {type: integer, minimum: 1, maximum: 4294967295}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                done: {type: boolean}
                reason: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumequeries.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
                        claim: {{ $name }}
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumerequests.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
  annotations:
    {{- include "holdfast.keep" . | nindent 4 }}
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
                    name: {{ $name }}
                    claim: {{ $name }}
                    claimUid: {type: string, maxLength: 64}
                rollBack:
                  type: object
                  required: [claim, claimUid, snapshot, snapshotUid, keepSeconds]
                  properties:
                    claim: {{ $name }}
                    claimUid: {type: string, maxLength: 64}
                    snapshot: {{ $name }}
                    snapshotUid: {type: string, maxLength: 64}
                    keepSeconds: {type: integer, minimum: 1, maximum: 4294967295}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                done: {type: boolean}
                reason: {type: string}
