//! What the agent does unasked: it brings limited volumes up, measures the others, and notices changes.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use holdfast_fs::measure;
use holdfast_proto::process::lock;
use holdfast_store::Disk;
use tokio::task::spawn_blocking;

use crate::{
    fingerprint::ReportFingerprint, handlers::standbys::shed_mirrors, node::NodeState, queue::PoolQueue,
    report::inspect,
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A volume is walked again after this long, or after ten times as long as its last walk took.
const WALK_EVERY: Duration = Duration::from_secs(30);

/// It polls and does not watch, since inotify reports no mount above a path, and none on a path that is absent.
pub async fn run(node: &NodeState) -> Infallible {
    let mut guard_failures = 0;
    loop {
        if let Some(freezer) = node.freezer.clone() {
            let obstacle = spawn_blocking(move || freezer.obstacle()).await.ok().flatten();
            // The guard may start a moment after the agent.
            guard_failures = if obstacle.is_some() { guard_failures + 1_u64 } else { 0 };
            *lock(&node.cannot_pause) =
                obstacle.filter(|_| guard_failures > 1).map(|it| it.to_string()).unwrap_or_default();
        }
        tokio::time::sleep(LOOK_EVERY).await;
        node.transfers.snapshots.sweep();
        // Rounds hold reflinks, which take space and keep their disk busy.
        node.transfers.outbound.sweep();
        node.transfers.standbys.sweep();
        for queue in node.queues() {
            let node = node.clone();
            tokio::spawn(async move {
                let report = inspect(&node, &queue).await;
                let (seen, has_mirrors) =
                    (ReportFingerprint::of(&report), report.is_ok_and(|it| !it.mirrors.is_empty()));
                if let mut reported = lock(&queue.reported)
                    && reported.as_ref().is_none_or(|before| seen.differs_from(before))
                {
                    *reported = Some(seen);
                    node.note_change(&queue.path);
                }
                if has_mirrors && let Err(error) = shed_mirrors(&node, &queue).await {
                    tracing::warn!(path = %queue.path, "cannot give up the mirrors on a disk that is nearly full: {error}");
                }
                tokio::join!(enforce_limits(&node, &queue), walk_volumes(&node, &queue), measure_trash(&node, &queue));
            });
        }
    }
}

/// Each volume is a step of its own, so that many mounts after a reboot hold up no call for long.
pub async fn enforce_limits(node: &NodeState, queue: &Arc<PoolQueue>) {
    let Ok(_only) = queue.monitor.enforcing.try_acquire() else { return };
    for volume in queue.monitor.volumes_where(|monitored| monitored.needs_enforcing) {
        let (name, own_queue) = (volume.clone(), Arc::clone(queue));
        let step = move |mut disk: Disk<'_>| if own_queue.is_erasing(&name) { Ok(()) } else { disk.enforce(&name) };
        let fault = node.on_any_disk(queue, step).await.err().map(|error| error.to_string());
        queue.monitor.note(&volume, |monitored| {
            match &fault {
                None => tracing::info!(%volume, "put a volume's size limit in force"),
                Some(fault) if monitored.fault.as_ref() != Some(fault) => tracing::warn!(%volume, "{fault}"),
                Some(_) => {}
            }
            (monitored.needs_enforcing, monitored.fault) = (fault.is_some(), fault);
        });
    }
}

/// The queue only opens each directory. The walk runs beside it, and so delays no call.
async fn walk_volumes(node: &NodeState, queue: &Arc<PoolQueue>) {
    let Ok(_only) = queue.monitor.walking.try_acquire() else { return };
    let now = Instant::now();
    let due = queue
        .monitor
        .volumes_where(|monitored| monitored.needs_walks && monitored.walked.is_none_or(|(_, due)| due <= now));
    for batch in due.chunks(32) {
        let names = batch.to_vec();
        let open = move |disk: Disk<'_>| {
            Ok(Vec::from_iter(names.iter().filter_map(|name| Some((name.clone(), disk.open_volume(name)?)))))
        };
        for (volume, dir) in node.on_any_disk(queue, open).await.ok().flatten().unwrap_or_default() {
            let began = Instant::now();
            let Ok(usage) = spawn_blocking(move || measure(dir)).await else { continue };
            let due = Instant::now() + WALK_EVERY.max(10 * began.elapsed());
            queue.monitor.note(&volume, |monitored| monitored.walked = Some((usage, due)));
        }
    }
}

/// Nothing changes in the trash, so each entry is walked once.
pub async fn measure_trash(node: &NodeState, queue: &Arc<PoolQueue>) {
    let Ok(_only) = queue.monitor.measuring.try_acquire() else { return };
    while let Ok(Some(Some((id, dir)))) = node.on_any_disk(queue, |disk| Ok(disk.unmeasured_entry())).await {
        let Ok(usage) = spawn_blocking(move || measure(dir)).await else { return };
        if node.on_any_disk(queue, move |mut disk| disk.note_entry_size(&id, usage.bytes)).await.is_err() {
            return;
        }
    }
}
