//! What Holdfast promises of standbys and failovers, checked where each step takes effect.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    model::{Move, MovePhase, ObjectKey, Pod, Volume},
    reconcile::failover::OUT_OF_SERVICE,
    runtime::{Event, Write},
};
use holdfast_types::{NodeName, VolumeName};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    erasure_check::Erased,
    invariants::{LIVE, LIVE_READ, promise},
    ledger::Milestone,
    node::{disk::Record, standby::Source},
    setup::GRACE,
};

/// What these checks remember.
#[derive(Default)]
pub struct Notes {
    /// The writes that a volume had at each instant of which a cut was taken, in nanoseconds.
    pub instants: BTreeMap<(VolumeName, i64), u32>,
    /// By ticket, the writes of the generation that a failover has taken.
    pub taken: BTreeMap<String, u32>,
    pub failovers: Vec<Failover>,
    /// When each node last had the taint that says it is off.
    pub out_of_service: BTreeMap<NodeName, Instant>,
    pub started_at: BTreeMap<ObjectKey, Instant>,
    /// The orphans and the entries of the trash that an admin has asked to purge.
    pub purges: BTreeSet<VolumeName>,
}

/// One whose new PV was made.
pub struct Failover {
    pub volume: VolumeName,
    pub claim_uid: Option<String>,
    it: Move,
    writes: u32,
    /// In nanoseconds, as is the instant that its Event has named.
    happened: i64,
    pub instant: Option<i64>,
}

impl Notes {
    pub fn has_failed_over_alone(&self, volume: &VolumeName) -> bool {
        let mut own = self.failovers.iter().filter(|it| it.volume == *volume);
        own.any(|it| !it.it.spec.is_automatic() && it.it.spec.together.is_empty())
    }
}

/// The pod of the StatefulSet that has this claim.
pub fn replica_of(claim: &ObjectKey) -> Option<&str> {
    claim.name.as_str().split_once("-db-").map(|(_, ordinal)| ordinal)
}

impl Cluster {
    /// The wall clock in nanoseconds. No two cuts read the same.
    pub fn nanos(&self) -> i64 {
        (self.began.elapsed().as_nanos() + self.ledger.standbys.instants.len() as u128).try_into().unwrap()
    }

    fn failover_of(&self, volume: &VolumeName) -> Option<&Move> {
        let is_switching = |it: &&Move| it.spec.failover.is_some() && it.status.phase == MovePhase::Switching;
        self.api.moves.values().filter(is_switching).find(|it| it.status.volume.as_ref() == Some(volume))
    }

    fn was_just_restored(&self) -> bool {
        self.ledger.rolled_back_at.is_some_and(|at| at.elapsed() <= LIVE)
    }
}

/// After a fault of a node.
pub fn note_losses(cluster: &mut Cluster) {
    let is_gone = |node: &NodeName| !cluster.hosts[node].is_on && !cluster.api.nodes.contains_key(node);
    let has_lost_both = cluster
        .with_attrs()
        .any(|(_, it)| is_gone(&it.place.node) && it.standbys.first().is_some_and(|standby| is_gone(&standby.node)));
    cluster.ledger.milestones.extend(has_lost_both.then_some(Milestone::LostBothNodes));
}

/// A standby is about to get a cut.
pub fn check_received(cluster: &mut Cluster, (node, id): (&NodeName, &VolumeName), source: &Source, nth: usize) {
    let (mirror, is_current) = (&source.mirrors[nth], !cluster.ledger.is_out_of_date);
    let name: VolumeName = mirror.volume.parse().unwrap();
    let check = || {
        // No list can show a pod that has come and gone since the one before.
        let writer = cluster.api.pods.values().find(|pod| source.unpaused.contains(&pod.uid));
        promise!(writer.is_none(), "the standby of {name} is torn by pod {:?}", writer.map(|it| &it.key));
        let Some(attrs) = cluster.api.volumes.get(&name).and_then(Volume::attrs) else { return Ok(()) };
        let is_named = attrs.standbys.iter().any(|it| it.id == *id && it.node == *node);
        let is_own = mirror.disk.as_ref().unwrap().id == attrs.disk.as_str();
        let mut records = cluster.disks.iter().filter(|it| it.id.as_ref() != Some(&attrs.disk)).map(|it| &it.records);
        let is_old = !is_own && records.any(|it| it.get(&name).is_some_and(|it| it.is_old_primary));
        promise!(!is_named || !is_old, "an old primary of {name} is merged into its standby");
        Ok(())
    };
    cluster.report(if is_current { check() } else { Ok(()) });
    cluster.ledger.milestones.extend((cluster.leaders.len() > 1).then_some(Milestone::SentUnderTwoLeaders));
}

/// A standby with a generation has been condemned, and nothing of it is in the trash.
pub fn check_erased(cluster: &mut Cluster, name: &VolumeName) {
    // The gate cannot know of a disk that has gone since it looked.
    let is_seen = cluster.ledger.seen_at.get(name).is_some_and(|at| at.elapsed() <= LIVE);
    let is_deleted = cluster.ledger.reclaimed.contains(name);
    let is_spare = is_deleted || is_seen || cluster.was_just_restored();
    cluster
        .report(is_spare.then_some(()).ok_or(format!("promise 1: the standby of {name} is erased as its last copy")));
    cluster.ledger.milestones.insert(if is_deleted {
        Milestone::ErasedStandbyWithVolume
    } else {
        Milestone::ErasedSpareStandby
    });
}

/// Data that has this record is about to be erased under this name.
pub fn check_unasked(cluster: &mut Cluster, id: &VolumeName, record: &Record, erased: Erased<'_>) {
    // A PV from a backup may name an old primary, and its claim be moved or deleted.
    let is_named_again = cluster.ledger.is_out_of_date && !matches!(erased, Erased::Purged(_));
    if record.is_old_primary && !is_named_again && !cluster.ledger.standbys.purges.contains(id) {
        cluster.report(Err(format!("promise 1: the old primary {id} is erased unasked")));
    }
}

/// A pod starts with the volume on this node.
pub fn check_served(cluster: &mut Cluster, node: &NodeName, name: &VolumeName) {
    if cluster.shown_on(node).records.get(name).is_some_and(|it| it.is_old_primary) && !cluster.ledger.is_out_of_date {
        cluster.report(Err(format!("promise 3: a pod gets the old primary of {name}")));
    }
}

/// Before a write of Holdfast's takes effect.
pub fn check_write(cluster: &mut Cluster, write: &Write) -> Result<(), String> {
    match write {
        Write::DeleteVolume { volume, .. } => match cluster.failover_of(volume) {
            Some(it) if !cluster.api.volumes[volume].terminating && !must_follow(cluster, it) => {
                check_loss(cluster, it)
            }
            _ => Ok(()),
        },
        Write::MarkMove { name, status, .. } if status.phase == MovePhase::Switching => {
            let it = &cluster.api.moves[name];
            let begins = it.spec.failover.is_some() && it.status.phase != MovePhase::Switching;
            if begins && !must_follow(cluster, it) { check_loss(cluster, it) } else { Ok(()) }
        }
        Write::PutVolume(object) => {
            let volume = Volume::digest((**object).clone()).unwrap();
            cluster.failover_of(&volume.name).cloned().map_or(Ok(()), |it| note_failover(cluster, it, &volume))
        }
        _ => Ok(()),
    }
}

/// Whether a failover may delete a pod that is Ready: it cannot turn back, or cannot have seen the pod start.
pub fn may_delete(cluster: &Cluster, pod: &Pod) -> bool {
    let is_new = cluster.ledger.standbys.started_at[&pod.key].elapsed() <= LIVE_READ;
    let mut own = cluster.api.moves.values().filter(|it| pod.claims.contains(&it.spec.claim));
    own.any(|it| it.spec.failover.is_some() && (is_new || it.status.phase.is_committed()))
}

/// Whether another of its group has passed the point of no return.
fn must_follow(cluster: &Cluster, it: &Move) -> bool {
    let is_fellow = |other: &Move| {
        other.spec.claim != it.spec.claim
            && it.spec.together.contains(&other.spec.claim.name)
            && other.status.generation.as_ref().map(|it| it.cut) == it.status.generation.as_ref().map(|it| it.cut)
    };
    cluster.api.moves.values().any(|other| is_fellow(other) && other.status.phase.is_committed())
}

fn check_loss(cluster: &Cluster, it: &Move) -> Result<(), String> {
    let (name, source) = (it.status.volume.as_ref().unwrap(), it.status.source.as_ref().unwrap());
    let absent = cluster.ledger.absent.get(name).filter(|(_, last)| last.elapsed() <= LIVE);
    let is_said_to_be_off = cluster.api.nodes.get(&source.node).is_some_and(|it| it.0.has_taint(OUT_OF_SERVICE))
        || cluster.ledger.standbys.out_of_service.get(&source.node).is_some_and(|at| at.elapsed() <= LIVE_READ);
    let is_forgotten = cluster.ledger.forgotten.contains(name);
    if cluster.ledger.is_out_of_date
        && !cluster.shown_on(&source.node).directories.contains_key(source.directory.as_str())
    {
        return Ok(());
    }
    promise!(absent.is_some() || is_forgotten || is_said_to_be_off, "{name} fails over, and is not lost");
    let is_due = is_forgotten || cluster.ledger.absent.get(name).is_some_and(|(first, _)| first.elapsed() >= GRACE);
    promise!(is_due || !it.spec.is_automatic(), "{name} fails over by itself within its grace");
    Ok(())
}

fn note_failover(cluster: &mut Cluster, it: Move, volume: &Volume) -> Result<(), String> {
    let (name, source) = (&volume.name, it.status.source.clone().unwrap());
    let writes = *cluster.ledger.standbys.taken.get(&it.ticket()).ok_or(format!("{name} fails over to nothing"))?;
    let old_disk = cluster.disks.iter_mut().find(|disk| disk.id.as_ref() == Some(&source.disk_id));
    old_disk.and_then(|disk| disk.records.get_mut(name)).into_iter().for_each(|it| it.is_old_primary = true);
    let written = cluster.ledger.writes.insert(name.clone(), writes);
    // What was said of its old disk does not count for the new one.
    cluster.ledger.forgotten.remove(name);
    cluster.ledger.absent.remove(name);
    let reached = [
        (Milestone::FailedOverByItself, it.spec.is_automatic()),
        (Milestone::FailedOverByHand, !it.spec.is_automatic()),
        (Milestone::FailedOverFromPartition, cluster.hosts[&source.node].unseen_mounts.is_some()),
        (Milestone::FailedOverUnderTwoLeaders, cluster.leaders.len() > 1),
        (Milestone::LostWritesInFailover, written.is_some_and(|it| it > writes)),
    ];
    cluster.ledger.milestones.extend(reached.into_iter().filter(|(_, is_reached)| *is_reached).map(|(it, _)| it));
    let mut pods = cluster.api.pods.values().filter(|pod| pod.claims.contains(&it.spec.claim));
    let stayer = pods.find(|pod| pod.node.as_ref() == Some(&source.node)).map(|pod| pod.key.clone());
    let (claim_uid, happened) = (volume.claim_uid.clone(), cluster.nanos());
    let failover = Failover { volume: name.clone(), claim_uid, it, writes, happened, instant: None };
    cluster.ledger.standbys.failovers.push(failover);
    promise!(stayer.is_none(), "{name} has two writable copies, since pod {stayer:?} is on its old node");
    Ok(())
}

/// For the Event FailedOver.
pub fn check_instant(cluster: &mut Cluster, event: &Event) -> Result<(), String> {
    let text = event.message.split_once("the data of ").and_then(|(_, rest)| rest.split_once(',')).unwrap().0;
    let at = i64::try_from(text.parse::<Timestamp>().unwrap().as_nanosecond()).unwrap();
    let is_meant = |it: &Failover| {
        it.it.spec.claim.name.as_str() == event.subject.name
            && event.message.contains(&format!("standby on node {}.", it.it.status.to.as_ref().unwrap()))
    };
    let notes = &mut cluster.ledger.standbys;
    let position = notes.failovers.iter().rposition(is_meant).ok_or("an Event tells of a failover that never was")?;
    notes.failovers[position].instant = Some(at);
    let own = &notes.failovers[position];
    let (name, then) = (&own.volume, notes.instants.get(&(own.volume.clone(), at)));
    promise!(then == Some(&own.writes), "{name} has {} writes, and had {then:?} at the instant {text}", own.writes);

    // The claims of a replica that were on one disk at that instant, and have both left it since.
    let is_fellow = |other: &&Failover| {
        let [own_claim, claim] = [own, other].map(|it| &it.it.spec.claim);
        claim != own_claim
            && replica_of(claim).is_some_and(|it| Some(it) == replica_of(own_claim))
            && other.it.status.source.as_ref().map(|it| &it.disk_id)
                == own.it.status.source.as_ref().map(|it| &it.disk_id)
            && other.instant.is_some_and(|instant| instant < own.happened && at < other.happened)
            && [own, other].iter().all(|it| it.it.spec.is_automatic() || !it.it.spec.together.is_empty())
    };
    for other in notes.failovers.iter().filter(is_fellow).filter(|_| !cluster.ledger.is_out_of_date) {
        promise!(other.instant == Some(at), "{name} and {} of one pod have different instants", other.volume);
        cluster.ledger.milestones.insert(Milestone::FailedOverTogether);
    }
    Ok(())
}
