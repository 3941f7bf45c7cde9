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

use crate::{fingerprint::Impression, node::NodeState, queue::Lane, report::inspect};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A volume is walked again after this long, or after ten times as long as its last walk took.
const WALK_EVERY: Duration = Duration::from_secs(30);

/// It polls and does not watch, since inotify reports no mount above a path, and none on a path that is absent.
pub async fn run(node: &NodeState) -> Infallible {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        for lane in node.lanes() {
            let node = node.clone();
            tokio::spawn(async move {
                let seen = Impression::of(&inspect(&node.host, &lane).await);
                if let mut reported = lock(&lane.reported)
                    && reported.as_ref().is_none_or(|before| seen.is_news_after(before))
                {
                    *reported = Some(seen);
                    node.note_change(&lane.path);
                }
                tokio::join!(enforce_limits(&node, &lane), walk_volumes(&node, &lane), measure_trash(&node, &lane));
            });
        }
    }
}

/// Each volume is a step of its own, so that many mounts after a reboot hold up no call for long.
pub async fn enforce_limits(node: &NodeState, lane: &Arc<Lane>) {
    let Ok(_only) = lane.upkeep.enforcing.try_acquire() else { return };
    for volume in lane.upkeep.those(|tended| tended.needs_enforcing) {
        let (name, own_lane) = (volume.clone(), Arc::clone(lane));
        let step = move |mut disk: Disk<'_>| if own_lane.is_erasing(&name) { Ok(()) } else { disk.enforce(&name) };
        let fault = node.on_any_disk(lane, step).await.err().map(|error| error.to_string());
        lane.upkeep.note(&volume, |tended| {
            match &fault {
                None => tracing::info!(%volume, "put a volume's limit in force"),
                Some(fault) if tended.fault.as_ref() != Some(fault) => tracing::warn!(%volume, "{fault}"),
                Some(_) => {}
            }
            (tended.needs_enforcing, tended.fault) = (fault.is_some(), fault);
        });
    }
}

/// The lane only opens each directory. The walk runs beside it, and so delays no call.
async fn walk_volumes(node: &NodeState, lane: &Arc<Lane>) {
    let Ok(_only) = lane.upkeep.walking.try_acquire() else { return };
    let now = Instant::now();
    let due = lane.upkeep.those(|tended| tended.needs_walks && tended.walked.is_none_or(|(_, due)| due <= now));
    for batch in due.chunks(32) {
        let names = batch.to_vec();
        let open = move |disk: Disk<'_>| {
            Ok(Vec::from_iter(names.iter().filter_map(|name| Some((name.clone(), disk.open_volume(name)?)))))
        };
        for (volume, folder) in node.on_any_disk(lane, open).await.ok().flatten().unwrap_or_default() {
            let began = Instant::now();
            let Ok(usage) = spawn_blocking(move || measure(folder)).await else { continue };
            let due = Instant::now() + WALK_EVERY.max(10 * began.elapsed());
            lane.upkeep.note(&volume, |tended| tended.walked = Some((usage, due)));
        }
    }
}

/// Nothing changes in the trash, so each entry is walked once.
pub async fn measure_trash(node: &NodeState, lane: &Arc<Lane>) {
    let Ok(_only) = lane.upkeep.measuring.try_acquire() else { return };
    while let Ok(Some(Some((id, folder)))) = node.on_any_disk(lane, |disk| Ok(disk.unmeasured_entry())).await {
        let Ok(usage) = spawn_blocking(move || measure(folder)).await else { return };
        if node.on_any_disk(lane, move |mut disk| disk.note_entry_size(&id, usage.bytes)).await.is_err() {
            return;
        }
    }
}
