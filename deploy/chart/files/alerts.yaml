# A plain Prometheus rule file, which the chart wraps in a PrometheusRule.
# Each expr is one line, "QUERY COMPARISON NUMBER", whose query has data on a healthy cluster too.
# A block volume always takes its whole size, and has no inodes: sgn(holdfast_volume_used_inodes) leaves it out.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNoLeader
        expr: (max(holdfast_leader) or vector(0)) < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Holdfast controller leads, or none is scraped.
          description: No volume is made, grown or erased; running pods are unharmed. Run `kubectl holdfast doctor`.
      - alert: HoldfastConfigRejected
        expr: min(holdfast_config_valid) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Holdfast has rejected its configuration.
          description: >-
            The last good one stays in effect. Run `kubectl holdfast doctor`, and correct ConfigMap holdfast-config.
      - alert: HoldfastAgentDisconnected
        expr: max by (node) (holdfast_agent_connected) < 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} is not connected.
          description: >-
            The node is down, or its agent cannot run or reach the controller. It gets no new volumes and no cleanup.
            Run `kubectl holdfast doctor`.
      - alert: HoldfastDiskNotReady
        expr: max by (node, pool_path, state) (holdfast_disk_state{state!="ready"} or holdfast_disk_state * 0) * on (node) group_left () max by (node) (holdfast_agent_connected) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pool_path }} on {{ $labels.node }} is {{ $labels.state }}."
          description: >-
            The disk is not mounted, or cannot be read or written. It takes no new volumes. Run `kubectl holdfast
            disks`.
      - alert: HoldfastDiskNearlyFull
        expr: min by (node, pool_path) (holdfast_disk_free_bytes / holdfast_disk_size_bytes) < 0.18
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool_path }} on {{ $labels.node }} has {{ $value | humanizePercentage }} free."
          description: >-
            Below 15%, a kubelet that shares the file system evicts pods. When it is full, writes fail in its volumes.
            Run `kubectl holdfast volumes -A` and `kubectl holdfast trash` to see what takes the room.
      - alert: HoldfastVolumeUnhealthy
        expr: min by (namespace, persistentvolumeclaim, node) (holdfast_volume_healthy) < 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            The volume of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} on {{ $labels.node }} is
            unhealthy.
          description: >-
            Its node, disk or directory is away, or its limit is not in force. Run `kubectl holdfast explain -n
            {{ $labels.namespace }} {{ $labels.persistentvolumeclaim }}`.
      - alert: HoldfastVolumeNearlyFull
        expr: max by (namespace, persistentvolumeclaim, node) (holdfast_volume_used_bytes / holdfast_volume_requested_bytes * holdfast_volume_limited * sgn(holdfast_volume_used_inodes)) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has used {{ $value | humanizePercentage }} of
            its hard limit.
          description: >-
            Writes fail at the limit. Raise the claim's request, or remove data. Run `kubectl holdfast volumes -n
            {{ $labels.namespace }}`.
      - alert: HoldfastVolumeOverRequest
        expr: max by (namespace, persistentvolumeclaim, node) (holdfast_volume_used_bytes / holdfast_volume_requested_bytes * (1 - holdfast_volume_limited) * sgn(holdfast_volume_used_inodes)) > 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} holds {{ $value | humanizePercentage }} of its
            request.
          description: >-
            It has no limit, so it takes room from the other volumes of its disk. Raise the claim's request, or remove
            data. Run `kubectl holdfast volumes -n {{ $labels.namespace }}`.
      - alert: HoldfastClaimsPending
        expr: max(holdfast_claims_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Claims have a node and still no volume.
          description: >-
            The node's agent is away, or the volume cannot be made there. Find them with `kubectl get pvc -A`, and run
            `kubectl holdfast explain CLAIM`.
      - alert: HoldfastCleanupStuck
        expr: max(holdfast_volumes_awaiting_cleanup) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Deleted volumes are waiting to be erased.
          description: >-
            An agent or a disk is away, or something is mounted inside a volume. Run `kubectl holdfast disks`, and
            `kubectl describe pv` for those that are Released.
      - alert: HoldfastOperationsFailing
        expr: sum by (operation, reason) (rate(holdfast_failures_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The operation {{ $labels.operation }} keeps failing with the reason {{ $labels.reason }}.
          description: >-
            Each failure has a Warning Event on its claim or PV. Run `kubectl holdfast doctor`, and `kubectl holdfast
            explain CLAIM`.
      - alert: HoldfastMoveFailed
        expr: max(holdfast_moves{phase="Failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A volume could not be moved.
          description: >-
            Run `kubectl holdfast volumes -A` to see where the volumes are, and `kubectl holdfast explain CLAIM` for the
            one that has not moved.
      - alert: HoldfastOrphansFound
        expr: max by (node, pool_path) (holdfast_disk_orphans) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pool_path }} on {{ $labels.node }} holds data that no PV names."
          description: It takes room until you restore or purge it. Run `kubectl holdfast orphans`.
      - alert: HoldfastTrashLarge
        expr: max by (node, pool_path) (holdfast_disk_trash_bytes / holdfast_disk_size_bytes) > 0.25
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The trash takes {{ $value | humanizePercentage }} of {{ $labels.pool_path }} on {{ $labels.node }}.
          description: >-
            Deleted volumes stay for their keepDeletedFor, however full the disk gets. Run `kubectl holdfast trash`, and
            purge what can go.
      - alert: HoldfastSnapshotsUnusable
        expr: max by (state) (holdfast_snapshots{state=~"failed|unavailable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Snapshots in the state {{ $labels.state }}: {{ $value }}."
          description: >-
            They cannot be restored, so a backup may be missing. Run `kubectl holdfast snapshots -A` and `kubectl
            holdfast doctor`.
      - alert: HoldfastStandbyBehind
        expr: >-
          max by (namespace, persistentvolumeclaim)
          (holdfast_standby_age_seconds - 3 * holdfast_standby_interval_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The standby of claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is behind.
          description: >-
            A failover would lose more than three intervals of writes, or has no whole standby to go on with. Run
            `kubectl holdfast explain CLAIM` for the cause.
