# For `promtool test rules`. Each alert is silent until its time has passed, and then fires for the sick series alone.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: HoldfastNoLeader
    interval: 1m
    input_series:
      - {series: 'holdfast_leader{pod="a"}', values: '0x90'}
      - {series: 'holdfast_leader{pod="b"}', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastNoLeader, eval_time: 4m, exp_alerts: []}
      - alertname: HoldfastNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Holdfast controller leads, or none is scraped.
              description: >-
                No volume is made, grown or erased; running pods are unharmed. Run `kubectl holdfast doctor`.

  - name: HoldfastConfigRejected
    interval: 1m
    input_series:
      - {series: 'holdfast_config_valid', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastConfigRejected, eval_time: 4m, exp_alerts: []}
      - alertname: HoldfastConfigRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Holdfast has rejected its configuration.
              description: >-
                The last good one stays in effect. Run `kubectl holdfast doctor`, and correct ConfigMap holdfast-config.

  - name: HoldfastAgentDisconnected
    interval: 1m
    input_series:
      - {series: 'holdfast_agent_connected{node="a"}', values: '0x90'}
      - {series: 'holdfast_agent_connected{node="b"}', values: '1x90'}
    alert_rule_test:
      - {alertname: HoldfastAgentDisconnected, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastAgentDisconnected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The agent on a is not connected.
              description: >-
                The node is down, or its agent cannot run or reach the controller. It gets no new volumes and no
                cleanup. Run `kubectl holdfast doctor`.

  - name: HoldfastDiskNotReady
    interval: 1m
    input_series:
      - {series: 'holdfast_disk_state{node="a", pool_path="/mnt/a", state="missing"}', values: '1x90'}
      - {series: 'holdfast_disk_state{node="b", pool_path="/mnt/a", state="ready"}', values: '1x90'}
      - {series: 'holdfast_disk_state{node="c", pool_path="/mnt/a", state="unknown"}', values: '1x90'}
      - {series: 'holdfast_agent_connected{node="a"}', values: '1x90'}
      - {series: 'holdfast_agent_connected{node="b"}', values: '1x90'}
      - {series: 'holdfast_agent_connected{node="c"}', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastDiskNotReady, eval_time: 4m, exp_alerts: []}
      - alertname: HoldfastDiskNotReady
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, pool_path: /mnt/a, state: missing}
            exp_annotations:
              summary: /mnt/a on a is missing.
              description: >-
                The disk is not mounted, or cannot be read or written. It takes no new volumes. Run `kubectl holdfast
                disks`.

  - name: HoldfastDiskNearlyFull
    interval: 1m
    input_series:
      - {series: 'holdfast_disk_free_bytes{node="a", pool_path="/mnt/a"}', values: '17x90'}
      - {series: 'holdfast_disk_size_bytes{node="a", pool_path="/mnt/a"}', values: '100x90'}
      - {series: 'holdfast_disk_free_bytes{node="b", pool_path="/mnt/a"}', values: '20x90'}
      - {series: 'holdfast_disk_size_bytes{node="b", pool_path="/mnt/a"}', values: '100x90'}
      - {series: 'holdfast_disk_free_bytes{node="c", pool_path="/mnt/a"}', values: '0x90'}
      - {series: 'holdfast_disk_size_bytes{node="c", pool_path="/mnt/a"}', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastDiskNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastDiskNearlyFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, pool_path: /mnt/a}
            exp_annotations:
              summary: /mnt/a on a has 17% free.
              description: >-
                Below 15%, a kubelet that shares the file system evicts pods. When it is full, writes fail in its volumes.
                Run `kubectl holdfast volumes -A` and `kubectl holdfast trash` to see what takes the room.

  - name: HoldfastVolumeUnhealthy
    interval: 1m
    input_series:
      - series: 'holdfast_volume_healthy{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '0x90'
      - series: 'holdfast_volume_healthy{namespace="shop", persistentvolumeclaim="fine", persistentvolume="pv-fine", node="a"}'
        values: '1x90'
    alert_rule_test:
      - {alertname: HoldfastVolumeUnhealthy, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastVolumeUnhealthy
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, persistentvolumeclaim: db, node: a}
            exp_annotations:
              summary: The volume of shop/db on a is unhealthy.
              description: >-
                Its node, disk or directory is away, or its limit is not in force. Run `kubectl holdfast explain -n shop
                db`.

  - name: HoldfastVolumeNearlyFull
    interval: 1m
    input_series:
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '95x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '1x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '85x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '1x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="unlimited", persistentvolume="pv-unlimited", node="a"}'
        values: '95x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="unlimited", persistentvolume="pv-unlimited", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="unlimited", persistentvolume="pv-unlimited", node="a"}'
        values: '0x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="unlimited", persistentvolume="pv-unlimited", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '1x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '0x90'
    alert_rule_test:
      - {alertname: HoldfastVolumeNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastVolumeNearlyFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: db, node: a}
            exp_annotations:
              summary: shop/db has used 95% of its hard limit.
              description: >-
                Writes fail at the limit. Raise the claim's request, or remove data. Run `kubectl holdfast volumes -n
                shop`.

  - name: HoldfastVolumeOverRequest
    interval: 1m
    input_series:
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '150x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '0x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '95x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '0x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="roomy", persistentvolume="pv-roomy", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="limited", persistentvolume="pv-limited", node="a"}'
        values: '102x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="limited", persistentvolume="pv-limited", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="limited", persistentvolume="pv-limited", node="a"}'
        values: '1x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="limited", persistentvolume="pv-limited", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '101x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '0x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="block", persistentvolume="pv-block", node="a"}'
        values: '0x90'
    alert_rule_test:
      - {alertname: HoldfastVolumeOverRequest, eval_time: 59m, exp_alerts: []}
      - alertname: HoldfastVolumeOverRequest
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: info, namespace: shop, persistentvolumeclaim: db, node: a}
            exp_annotations:
              summary: shop/db holds 150% of its request.
              description: >-
                It has no limit, so it takes room from the other volumes of its disk. Raise the claim's request, or
                remove data. Run `kubectl holdfast volumes -n shop`.

  - name: HoldfastClaimsPending
    interval: 1m
    input_series:
      - {series: 'holdfast_claims_pending', values: '2x90'}
    alert_rule_test:
      - {alertname: HoldfastClaimsPending, eval_time: 14m, exp_alerts: []}
      - alertname: HoldfastClaimsPending
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Claims have a node and still no volume.
              description: >-
                The node's agent is away, or the volume cannot be made there. Find them with `kubectl get pvc -A`, and
                run `kubectl holdfast explain CLAIM`.

  - name: HoldfastCleanupStuck
    interval: 1m
    input_series:
      - {series: 'holdfast_volumes_awaiting_cleanup', values: '1x90'}
    alert_rule_test:
      - {alertname: HoldfastCleanupStuck, eval_time: 59m, exp_alerts: []}
      - alertname: HoldfastCleanupStuck
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Deleted volumes are waiting to be erased.
              description: >-
                An agent or a disk is away, or something is mounted inside a volume. Run `kubectl holdfast disks`, and
                `kubectl describe pv` for those that are Released.

  - name: HoldfastOperationsFailing
    interval: 1m
    input_series:
      - {series: 'holdfast_failures_total{operation="provision", reason="no_room"}', values: '0+1x90'}
      - {series: 'holdfast_failures_total{operation="expand", reason="api"}', values: '0 1x90'}
      - {series: 'holdfast_failures_total{operation="reclaim", reason="api"}', values: '7x90'}
    alert_rule_test:
      - {alertname: HoldfastOperationsFailing, eval_time: 19m, exp_alerts: []}
      - alertname: HoldfastOperationsFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, operation: provision, reason: no_room}
            exp_annotations:
              summary: The operation provision keeps failing with the reason no_room.
              description: >-
                Each failure has a Warning Event on its claim or PV. Run `kubectl holdfast doctor`, and `kubectl
                holdfast explain CLAIM`.

  - name: HoldfastMoveFailed
    interval: 1m
    input_series:
      - {series: 'holdfast_moves{phase="Failed"}', values: '1x90'}
    alert_rule_test:
      - {alertname: HoldfastMoveFailed, eval_time: 4m, exp_alerts: []}
      - alertname: HoldfastMoveFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A volume could not be moved.
              description: >-
                Run `kubectl holdfast volumes -A` to see where the volumes are, and `kubectl holdfast explain CLAIM` for
                the one that has not moved.

  - name: HoldfastSnapshotsUnusable
    interval: 1m
    input_series:
      - {series: 'holdfast_snapshots{state="failed"}', values: '2x90'}
      - {series: 'holdfast_snapshots{state="unavailable"}', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastSnapshotsUnusable, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastSnapshotsUnusable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations:
              summary: "Snapshots in the state failed: 2."
              description: >-
                They cannot be restored, so a backup may be missing. Run `kubectl holdfast snapshots -A` and `kubectl
                holdfast doctor`.

  - name: HoldfastOrphansFound
    interval: 1m
    input_series:
      - {series: 'holdfast_disk_orphans{node="a", pool_path="/mnt/a"}', values: '2x90'}
      - {series: 'holdfast_disk_orphans{node="b", pool_path="/mnt/a"}', values: '0x90'}
    alert_rule_test:
      - {alertname: HoldfastOrphansFound, eval_time: 59m, exp_alerts: []}
      - alertname: HoldfastOrphansFound
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: info, node: a, pool_path: /mnt/a}
            exp_annotations:
              summary: /mnt/a on a holds data that no PV names.
              description: It takes room until you restore or purge it. Run `kubectl holdfast orphans`.

  - name: HoldfastTrashLarge
    interval: 1m
    input_series:
      - {series: 'holdfast_disk_trash_bytes{node="a", pool_path="/mnt/a"}', values: '30x90'}
      - {series: 'holdfast_disk_size_bytes{node="a", pool_path="/mnt/a"}', values: '100x90'}
      - {series: 'holdfast_disk_trash_bytes{node="b", pool_path="/mnt/a"}', values: '20x90'}
      - {series: 'holdfast_disk_size_bytes{node="b", pool_path="/mnt/a"}', values: '100x90'}
    alert_rule_test:
      - {alertname: HoldfastTrashLarge, eval_time: 59m, exp_alerts: []}
      - alertname: HoldfastTrashLarge
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: info, node: a, pool_path: /mnt/a}
            exp_annotations:
              summary: The trash takes 30% of /mnt/a on a.
              description: >-
                Deleted volumes stay for their keepDeletedFor, however full the disk gets. Run `kubectl holdfast trash`,
                and purge what can go.

  - name: nothing is scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{alertname="HoldfastNoLeader"}', value: 1}]

  - name: a healthy cluster raises no alert, also when its leader changes
    interval: 1m
    input_series:
      - {series: 'holdfast_leader{pod="a"}', values: '1x30 0x59'}
      - {series: 'holdfast_leader{pod="b"}', values: '0x32 1x57'}
      - {series: 'holdfast_config_valid', values: '1x90'}
      - {series: 'holdfast_agent_connected{node="a"}', values: '1x90'}
      - {series: 'holdfast_claims_pending', values: '0x20 3x5 0x63'}
      - {series: 'holdfast_volumes_awaiting_cleanup', values: '0x20 3x5 0x63'}
      - {series: 'holdfast_failures_total{operation="provision", reason="api"}', values: '0x90'}
      - {series: 'holdfast_moves{phase="Failed"}', values: '0x90'}
      - {series: 'holdfast_moves{phase="Succeeded"}', values: '3x90'}
      - {series: 'holdfast_snapshots{state="ready"}', values: '3x90'}
      - {series: 'holdfast_snapshots{state="failed"}', values: '0x20 1x5 0x63'}
      - {series: 'holdfast_disk_state{node="a", pool_path="/mnt/a", state="ready"}', values: '1x90'}
      - {series: 'holdfast_disk_size_bytes{node="a", pool_path="/mnt/a"}', values: '1000x90'}
      - {series: 'holdfast_disk_free_bytes{node="a", pool_path="/mnt/a"}', values: '500x90'}
      - {series: 'holdfast_disk_orphans{node="a", pool_path="/mnt/a"}', values: '0x90'}
      - {series: 'holdfast_disk_trash_bytes{node="a", pool_path="/mnt/a"}', values: '10x90'}
      - series: 'holdfast_volume_used_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '50x90'
      - series: 'holdfast_volume_requested_bytes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '100x90'
      - series: 'holdfast_volume_limited{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '1x90'
      - series: 'holdfast_volume_used_inodes{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '9x90'
      - series: 'holdfast_volume_healthy{namespace="shop", persistentvolumeclaim="db", persistentvolume="pv-db", node="a"}'
        values: '1x90'
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[90m])
        eval_time: 85m
        exp_samples: []

  - name: HoldfastStandbyBehind
    interval: 1m
    input_series:
      - {series: 'holdfast_standby_age_seconds{namespace="shop",persistentvolumeclaim="stuck"}', values: '0+60x90'}
      - {series: 'holdfast_standby_interval_seconds{namespace="shop",persistentvolumeclaim="stuck"}', values: '60x90'}
      - {series: 'holdfast_standby_age_seconds{namespace="shop",persistentvolumeclaim="daily"}', values: '0+60x90'}
      - {series: 'holdfast_standby_interval_seconds{namespace="shop",persistentvolumeclaim="daily"}', values: '86400x90'}
    alert_rule_test:
      - {alertname: HoldfastStandbyBehind, eval_time: 9m, exp_alerts: []}
      - alertname: HoldfastStandbyBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: stuck}
            exp_annotations:
              summary: The standby of claim shop/stuck is behind.
              description: >-
                A failover would lose more than three intervals of writes, or has no whole standby to go on with. Run
                `kubectl holdfast explain CLAIM` for the cause.
