//! What the agent does unasked: it brings limited volumes up, measures the others, and notices changes.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use holdfast_proto::{Backend, VolumeName, process::lock};
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    Agent,
    disk::Disk,
    fs::{Usage, measure},
    impression::Impression,
    inspect::inspect,
    lane::Lane,
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A volume is walked again after this long, or after ten times as long as its last walk took.
const WALK_EVERY: Duration = Duration::from_secs(30);

/// The state of one pool path's upkeep.
#[derive(Debug)]
pub struct Upkeep {
    pub volumes: Mutex<BTreeMap<VolumeName, Tended>>,
    /// One for each job, so that a slow round is not joined by the next.
    enforcing: Semaphore,
    walking: Semaphore,
    measuring: Semaphore,
}

/// What is known of one volume. An inspection adds it, and says what it needs.
#[derive(Debug, Default)]
pub struct Tended {
    pub needs_enforcing: bool,
    /// Why that last failed.
    pub fault: Option<String>,
    pub needs_walks: bool,
    /// With when the next walk is due.
    pub walked: Option<(Usage, Instant)>,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            volumes: Mutex::default(),
            enforcing: Semaphore::new(1),
            walking: Semaphore::new(1),
            measuring: Semaphore::new(1),
        }
    }
}

impl Upkeep {
    fn those(&self, wanted: impl Fn(&Tended) -> bool) -> Vec<VolumeName> {
        lock(&self.volumes).iter().filter(|(_, tended)| wanted(tended)).map(|(name, _)| name.clone()).collect()
    }

    fn note(&self, volume: &VolumeName, change: impl FnOnce(&mut Tended)) {
        lock(&self.volumes).get_mut(volume).map(change);
    }
}

/// Whether only a walk can tell all that a volume with this back end uses.
pub fn needs_walks(backend: Option<Backend>) -> bool {
    matches!(backend, None | Some(Backend::Btrfs))
}

impl Agent {
    /// Notices what no call causes: a disk that comes, goes or fills, or a directory that someone removes.
    ///
    /// It looks and does not watch, since inotify reports no mount above a path, and none on a path that is absent.
    pub async fn keep_up(&self) -> Infallible {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for lane in self.lanes() {
                let agent = self.clone();
                tokio::spawn(async move {
                    let seen = Impression::of(&inspect(&agent.host, &lane).await);
                    if let mut reported = lock(&lane.reported)
                        && reported.as_ref().is_none_or(|before| seen.is_news_after(before))
                    {
                        *reported = Some(seen);
                        agent.note_change(&lane.path);
                    }
                    tokio::join!(agent.enforce_limits(&lane), agent.walk_volumes(&lane), agent.measure_trash(&lane));
                });
            }
        }
    }

    /// Each volume is a step of its own, so that many mounts after a reboot hold up no call for long.
    pub(crate) async fn enforce_limits(&self, lane: &Arc<Lane>) {
        let Ok(_only) = lane.upkeep.enforcing.try_acquire() else { return };
        for volume in lane.upkeep.those(|tended| tended.needs_enforcing) {
            let (name, own_lane) = (volume.clone(), Arc::clone(lane));
            let step = move |mut disk: Disk<'_>| if own_lane.is_erasing(&name) { Ok(()) } else { disk.enforce(&name) };
            let fault = self.on_any_disk(lane, step).await.err().map(|error| error.to_string());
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
    async fn walk_volumes(&self, lane: &Arc<Lane>) {
        let Ok(_only) = lane.upkeep.walking.try_acquire() else { return };
        let now = Instant::now();
        let due = lane.upkeep.those(|tended| tended.needs_walks && tended.walked.is_none_or(|(_, due)| due <= now));
        for batch in due.chunks(32) {
            let names = batch.to_vec();
            let open = move |disk: Disk<'_>| {
                let records = names.iter().filter_map(|name| disk.records.last_read(name));
                Ok(records
                    .filter_map(|record| Some((record.name.clone(), disk.folder_of(record).ok()??)))
                    .collect::<Vec<_>>())
            };
            for (volume, folder) in self.on_any_disk(lane, open).await.ok().flatten().unwrap_or_default() {
                let began = Instant::now();
                let Ok(usage) = spawn_blocking(move || measure(folder)).await else { continue };
                let due = Instant::now() + WALK_EVERY.max(10 * began.elapsed());
                lane.upkeep.note(&volume, |tended| tended.walked = Some((usage, due)));
            }
        }
    }

    /// Nothing changes in the trash, so each entry is walked once.
    pub(crate) async fn measure_trash(&self, lane: &Arc<Lane>) {
        let Ok(_only) = lane.upkeep.measuring.try_acquire() else { return };
        while let Ok(Some(Some((id, folder)))) = self.on_any_disk(lane, |disk| Ok(disk.unmeasured_entry())).await {
            let Ok(usage) = spawn_blocking(move || measure(folder)).await else { return };
            if self.on_any_disk(lane, move |mut disk| disk.note_entry_size(&id, usage.bytes)).await.is_err() {
                return;
            }
        }
    }
}
