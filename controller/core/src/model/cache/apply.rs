//! Takes changes into the cache, and keeps its indexes true.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{NodeName, ObjectName, VolumeName};

use super::{Cache, Change, on_node, replace, set, wake};
use crate::{
    keys,
    model::{Claim, Node, ObjectKey, Origin, Phase, Place, Pod, Report, Task, Volume, VolumeAttributes},
};

/// A stream that was down no longer than this was renewed, and its machine has not restarted.
const BRIEF_DETACHMENT: Duration = Duration::from_secs(5);

impl Cache {
    /// Takes in a change, and returns the tasks that it may matter to.
    pub fn apply(&mut self, change: Change) -> BTreeSet<Task> {
        let mut tasks = BTreeSet::new();
        match change {
            Change::Claim(key, new) => self.apply_claim(&key, new, &mut tasks),
            Change::Volume(name, new) => self.apply_volume(&name, new, &mut tasks),
            Change::Node(name, new) => self.apply_node(&name, new, &mut tasks),
            Change::Pod(key, new) => self.apply_pod(&key, new, &mut tasks),
            Change::Class(name, new) => {
                let new = new.or_else(|| self.takeover.as_ref()?.classes.get(&name).cloned());
                if replace(&mut self.classes, &name, new).is_some() {
                    wake::claims(self, |request| request.class == name, &mut tasks);
                    wake::all_capacities(self, &mut tasks);
                }
            }
            Change::Move(name, new) => self.apply_move(&name, new, &mut tasks),
            Change::Request(name, new) => {
                if let Some(old) = replace(&mut self.requests, &name, new) {
                    old.iter().for_each(|it| wake::disk_request(self, it, &mut tasks));
                    tasks.insert(Task::Request(name));
                }
            }
            Change::Snapshot(key, new) => self.apply_snapshot(&key, new, &mut tasks),
            Change::Content(name, new) => self.apply_content(&name, new, &mut tasks),
            Change::SnapshotClass(name, new) => {
                if replace(&mut self.snapshot_classes, &name, new).is_some() {
                    tasks.extend(self.unready_snapshot_tasks());
                }
            }
            Change::SnapshotApi(new) => {
                if std::mem::replace(&mut self.snapshot_api, new) != new {
                    tasks.extend(
                        self.claims.values().filter(|it| !it.holds.is_empty()).map(|it| Task::Claim(it.key.clone())),
                    );
                }
            }
            Change::Drift(claim, new) => self.apply_drift(&claim, new, &mut tasks),
            Change::DriftsKnown => {
                if !std::mem::replace(&mut self.are_drifts_known, true) {
                    wake::all_moves(self, &mut tasks);
                }
            }
            Change::Takeover(new) => self.apply_takeover(new, &mut tasks),
            Change::Survey(place, new) => {
                if replace(&mut self.surveys, &place, new).is_some() {
                    tasks.insert(Task::Survey(place));
                }
            }
            Change::StatefulSet(key, new) => {
                if replace(&mut self.stateful_sets, &key, new).is_some() {
                    wake::recovery(self, &key.namespace, &mut tasks);
                }
            }
            Change::DiskStatus(place, new) => {
                if let Some(old) = replace(&mut self.disks, &place, new) {
                    both(&old, self.disks.get(&place)).for_each(|it| wake::disk_status(self, it, &mut tasks));
                    // A PV that serves an old copy is told when a later one shows.
                    let orphans = both(&old, self.disks.get(&place)).flat_map(|it| &it.orphans);
                    let places = orphans.filter_map(|it| Some((&it.name, &self.volumes.get(&it.name)?.attrs()?.place)));
                    let is_old = |(name, at): &(&VolumeName, &Place)| {
                        self.reports.get(*at).is_some_and(|it| it.old_copies.contains(*name))
                    };
                    tasks.extend(places.filter(is_old).map(|(_, at)| Task::Disk(at.clone())));
                    wake::retirement(self, &mut tasks);
                    let node = place.node.clone();
                    tasks.extend([Task::Capacity(Some(node.clone())), Task::Node(node), Task::Disk(place)]);
                }
            }
            Change::Capacity(key, new) => {
                if replace(&mut self.capacities, &key, new).is_some() {
                    tasks.insert(Task::Capacity(key.node));
                }
            }
            Change::PublishesCapacity(new) => {
                if std::mem::replace(&mut self.publishes_capacity, new) != new {
                    wake::all_capacities(self, &mut tasks);
                    wake::claims(self, |request| request.selected_node.is_none(), &mut tasks);
                }
            }
            Change::Crowding(node, now, new) => {
                self.crowded.retain(|(other, _), crowding| *other != node || crowding.until > now);
                if let Some((class, crowding)) = new {
                    self.crowded.insert((node.clone(), class), crowding);
                    tasks.insert(Task::Capacity(Some(node)));
                }
            }
            Change::Config(new) => {
                if self.config.replace(new) != self.config {
                    wake::config(self, &mut tasks);
                }
            }
            Change::Attached(node, at) => {
                self.agents.insert(node.clone());
                if self.detached_at.remove(&node).is_none_or(|since| at - since > BRIEF_DETACHMENT) {
                    // The machine may just have booted, and its disks get their whole grace to be mounted.
                    self.restart_absences(&node, &mut tasks);
                }
                self.drop_reports(&node, &mut tasks);
            }
            Change::Detached(node, at) => {
                self.agents.remove(&node);
                self.detached_at.insert(node.clone(), at);
                self.drop_reports(&node, &mut tasks);
            }
            Change::Report(place, new) => self.apply_report(&place, new.map(|it| *it), &mut tasks),
            Change::Reclaimed(name, uid) => {
                let is_cached = self.volumes.get(&name).is_some_and(|volume| volume.version.uid == uid);
                set(&mut self.reclaimed, &name, is_cached);
            }
            Change::Condemned(name, version) => {
                let is_cached = self.volumes.get(&name).is_some_and(|it| Some(&it.version) == version.as_ref());
                set(&mut self.condemned, &name, is_cached);
            }
            Change::StandbyFigures(name, new) => {
                if replace(&mut self.standby_figures, &name, new).is_some() {
                    let attrs = self.volumes.get(&name).and_then(Volume::attrs);
                    tasks.extend(attrs.and_then(|it| it.standbys.first()).map(|it| Task::Survey(it.place())));
                }
            }
            Change::Compared(name, new) => drop(replace(&mut self.compared, &name, new)),
            Change::Absence(name, new) => {
                let was_troubled_in = self.troubled_in(&name);
                if replace(&mut self.absent_since, &name, new).is_some() {
                    self.newcomers.retain(|_| new.is_none());
                    self.troubled_by_namespace.update(&name, was_troubled_in, self.troubled_in(&name));
                    let attrs = self.volumes.get(&name).and_then(Volume::attrs);
                    tasks.extend(attrs.map(|attrs| Task::Capacity(Some(attrs.place.node.clone()))));
                    // Each absence counts towards the share of nodes that stops them all.
                    wake::all_recoveries(self, &mut tasks);
                }
            }
        }
        tasks
    }

    fn apply_claim(&mut self, key: &ObjectKey, new: Option<Claim>, tasks: &mut BTreeSet<Task>) {
        set(&mut self.unbound, key, new.as_ref().is_some_and(|claim| claim.request.is_some()));
        let Some(old) = replace(&mut self.claims, key, new) else { return };
        if !self.claims.contains_key(key) {
            self.former_users.remove(key);
        }
        let named = |claim: Option<&Claim>| claim?.volume.as_ref()?.parse::<VolumeName>().ok();
        let foreign = |claim: Option<&Claim>| {
            named(claim).filter(|name| claim.and_then(Claim::own_volume).as_ref() != Some(name))
        };
        let (was, is) = (foreign(old.as_ref()), foreign(self.claims.get(key)));
        tasks.extend(was.iter().chain(&is).filter(|name| self.volumes.contains_key(*name)).cloned().map(Task::Volume));
        self.claims_by_volume.update(key, was, is);
        if let Some(name) = named(self.claims.get(key)) {
            self.witness(&name);
        }
        both(&old, self.claims.get(key)).for_each(|claim| wake::claim(self, claim, tasks));
    }

    fn apply_node(&mut self, name: &NodeName, new: Option<Node>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.nodes, name, new) else { return };
        let hostname = |node: Option<&Node>| node?.labels.get(keys::HOSTNAME).cloned();
        self.nodes_by_hostname.update(name, hostname(old.as_ref()), hostname(self.nodes.get(name)));
        self.note_retirement(name);
        wake::node(self, name, tasks);
        let is_gone = !self.nodes.contains_key(name);
        if is_gone {
            self.detached_at.remove(name);
            // An absence that is running may rest on a report from before the volume was made.
            self.restart_absences(name, tasks);
        }
        if is_gone || old.is_none() {
            let is_new = old.is_none() && self.volumes_on(name).next().is_none();
            set(&mut self.newcomers, name, is_new);
            wake::all_recoveries(self, tasks);
        }
    }

    fn restart_absences(&mut self, node: &NodeName, tasks: &mut BTreeSet<Task>) {
        let names: Vec<_> = self.volumes_by_node.get(node).cloned().collect();
        tasks.extend(names.into_iter().flat_map(|name| self.apply(Change::Absence(name, None))));
    }

    fn apply_pod(&mut self, key: &ObjectKey, new: Option<Pod>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.pods, key, new) else { return };
        self.note_user(key, old.as_ref());
        let (old, new) = (old.as_ref(), self.pods.get(key));
        let claims = |pod: Option<&Pod>| pod.map(|pod| pod.claims.clone()).unwrap_or_default();
        self.pods_by_claim.update(key, claims(old), claims(new));
        let node = |pod: Option<&Pod>| pod?.node.clone();
        self.pods_by_node.update(key, node(old), node(new));
        let provisioner = |pod: Option<&Pod>| pod?.provisioner().cloned();
        self.pods_by_provisioner.update(key, provisioner(old), provisioner(new));
        let script = |pod: Option<&Pod>| Some(pod?.script()?.0.volume.clone());
        self.scripts_by_volume.update(key, script(old), script(new));
        let holder = |pod: Option<&Pod>| Some(pod?.placeholder()?.holder.clone());
        self.placeholders.update(key, holder(old), holder(new));
        old.into_iter().chain(new).for_each(|pod| wake::pod(self, pod, tasks));
    }

    fn drop_reports(&mut self, node: &NodeName, tasks: &mut BTreeSet<Task>) {
        wake::node(self, node, tasks);
        let places: Vec<Place> = on_node(&self.reports, node).map(|(place, _)| place.clone()).collect();
        places.iter().for_each(|place| self.apply_report(place, None, tasks));
    }

    fn apply_volume(&mut self, name: &VolumeName, new: Option<Volume>, tasks: &mut BTreeSet<Task>) {
        let was_troubled_in = self.troubled_in(name);
        let Some(old) = replace(&mut self.volumes, name, new) else { return };
        self.witness(name);
        let (old, new) = (old.as_ref(), self.volumes.get(name));
        let (old_attrs, new_attrs) = (old.and_then(Volume::attrs), new.and_then(Volume::attrs));
        let node = |attrs: Option<&VolumeAttributes>| attrs.map(|attrs| attrs.place.node.clone());
        self.volumes_by_node.update(name, node(old_attrs), node(new_attrs));
        let disk = |attrs: Option<&VolumeAttributes>| attrs.map(|attrs| attrs.disk.clone());
        self.volumes_by_disk.update(name, disk(old_attrs), disk(new_attrs));
        let pin = |volume: Option<&Volume>| volume?.pin.clone();
        self.volumes_by_pin.update(name, pin(old), pin(new));
        let shared = |attrs: Option<&VolumeAttributes>| {
            attrs.filter(|attrs| attrs.is_shared()).map(|attrs| attrs.place.path.clone())
        };
        self.shared_by_path.update(name, shared(old_attrs), shared(new_attrs));
        self.condemned.remove(name);
        if old.map(|it| &it.version.uid) != new.map(|it| &it.version.uid) {
            self.reclaimed.remove(name);
            self.compared.remove(name);
            // Its path may lead to a directory that is listed as a stray.
            let surveys = new.and_then(Volume::foreign).into_iter().flat_map(|_| &self.surveys);
            tasks.extend(surveys.filter(|(_, it)| !it.strays.is_empty()).map(|(place, _)| Task::Survey(place.clone())));
        }
        set(&mut self.unreadable, name, new.is_some_and(|volume| matches!(volume.origin, Origin::Unreadable(_))));
        if let (Some(old), Some(new), Some(attrs)) = (old, new, new_attrs) {
            let is_rebound = || self.reports.get(&attrs.place).is_some_and(|report| report.rebound.contains_key(name));
            let is_bound_anew =
                new.phase == Phase::Bound && (old.phase != Phase::Bound || old.claim_uid != new.claim_uid);
            // Its record may be gone, or name another claim.
            if old.version.uid != new.version.uid
                || (old.is_due() && !new.is_due())
                || (is_bound_anew && (!new.is_as_provisioned() || is_rebound()))
            {
                tasks.insert(Task::Disk(attrs.place.clone()));
            }
        }
        set(&mut self.foreign, name, new.is_some_and(|volume| volume.foreign().is_some()));
        set(&mut self.unpinned, name, new.is_some_and(|volume| volume.field_node.is_some()));

        if old_attrs.map(|attrs| (&attrs.place, &attrs.disk)) != new_attrs.map(|attrs| (&attrs.place, &attrs.disk)) {
            self.absent_since.remove(name);
            // One of the two may have gained an orphan, and the other lost one.
            tasks.extend(old_attrs.into_iter().chain(new_attrs).map(|attrs| Task::Disk(attrs.place.clone())));
            // Other nodes may have the same folder for their base path.
            if old_attrs.into_iter().chain(new_attrs).any(|attrs| attrs.local_path.is_some()) {
                wake::copies(self, name, tasks);
            }
        }
        if self.takeover.is_some() && old.and_then(Volume::foreign).is_some() && new.and_then(Volume::foreign).is_none()
        {
            // A record of it counted as no orphan while it might be adopted.
            tasks.extend(
                self.reports.iter().filter(|(_, it)| it.holds(name)).map(|(place, _)| Task::Disk(place.clone())),
            );
        }
        wake::standby_disks(self, name, [old, new], tasks);
        if was_troubled_in.is_some() {
            wake::all_recoveries(self, tasks);
        }
        self.troubled_by_namespace.update(name, was_troubled_in, self.troubled_in(name));
        old.into_iter().chain(new).for_each(|volume| wake::volume(self, volume, tasks));
    }

    fn apply_report(&mut self, place: &Place, new: Option<Report>, tasks: &mut BTreeSet<Task>) {
        let Some(old) = replace(&mut self.reports, place, new) else { return };
        let new = self.reports.get(place);
        tasks.extend([Task::Capacity(Some(place.node.clone())), Task::Survey(place.clone())]);
        if old.as_ref().map(|it| &it.trash) != new.map(|it| &it.trash) && new.is_some_and(|it| !it.trash.is_empty()) {
            tasks.insert(Task::Trash(place.clone()));
        }
        let pending = |report: Option<&Report>| {
            let names = report.iter().flat_map(|it| it.pending.keys().chain(it.transits.keys())).cloned();
            let clones = report.iter().flat_map(|it| it.snapshots.values()).filter_map(|it| it.clone_uid());
            names.chain(clones.filter_map(|uid| format!("pvc-{uid}").parse().ok())).collect::<Vec<_>>()
        };
        let snapshots = |report: &'_ Report| {
            (report.disk.clone(), Vec::from_iter(report.snapshots.values().map(|it| (it.id.clone(), it.taken))))
        };
        if old.as_ref().map(snapshots) != new.map(snapshots) {
            tasks
                .extend(both(&old, new).filter_map(|it| it.disk.as_ref()).flat_map(|disk| self.content_tasks_on(disk)));
        }
        self.pending_places.update(place, pending(old.as_ref()), pending(new));
        if old.as_ref().map(Report::outline) != new.map(Report::outline) {
            let on_disks =
                both(&old, new).filter_map(|it| it.disk.as_ref()).flat_map(|disk| self.volumes_by_disk.get(disk));
            let here = self.volumes_at(place).map(|(volume, _)| &volume.name);
            tasks.extend(on_disks.chain(here).cloned().map(Task::Volume));
            self.volumes_at(place).for_each(|(volume, _)| wake::standby(volume, tasks));
            let standbys = both(&old, new).flat_map(|it| it.standbys.values());
            tasks.extend(standbys.map(|it| Task::Standby(it.volume.clone())));
            tasks.insert(Task::Node(place.node.clone()));
            self.disks.get(place).into_iter().for_each(|it| wake::disk_status(self, it, tasks));
            wake::all_recoveries(self, tasks);
            wake::all_moves(self, tasks);
        }
    }

    /// The namespace of a volume's claim, if the volume may need what `onNodeLoss` says, or is being recreated.
    fn troubled_in(&self, name: &VolumeName) -> Option<ObjectName> {
        let volume = self.volumes.get(name)?;
        let attrs = volume.attrs()?;
        let is_troubled = self.absent_since.contains_key(name) || attrs.forgotten || attrs.replacement.is_some();
        volume.claim.as_ref().filter(|_| is_troubled).map(|claim| claim.namespace.clone())
    }
}

fn both<'a, T>(old: &'a Option<T>, new: Option<&'a T>) -> impl Iterator<Item = &'a T> {
    old.iter().chain(new)
}
