//! The calls that only look.

use holdfast_types::{DiskId, NodeName, VolumeName, rpc};

use crate::{
    cluster::Cluster,
    node::{
        disk::{Directory, Disk, Record, is_within},
        failure::Answer,
    },
};

impl Cluster {
    pub(super) fn inspect(&self, node: &NodeName) -> rpc::DiskReport {
        let disk = self.shown_on(node);
        let text = |id: &Option<DiskId>| id.as_ref().map(DiskId::to_string).unwrap_or_default();
        let volumes = |wanted: &dyn Fn(&VolumeName, &Record) -> bool| {
            Vec::from_iter(disk.records.iter().filter(|(name, it)| wanted(name, it)).map(|it| it.0.to_string()))
        };
        let is_retained = |it: &Record| it.handed_out && it.is_local_path();
        let is_sharing = |it: &Record| {
            let mut others = disk.overlapping(&it.volume);
            is_retained(it) && others.any(|other| is_retained(other) && other.volume.directory == it.volume.directory)
        };
        let is_rebound =
            |it: &&Record| it.volume.claim_uid.is_empty() || it.is_old_copy || !it.former_claims.is_empty();
        let claim = |it: &rpc::Volume| (it.name.clone(), format!("{}/{}", it.claim_namespace, it.claim_name));
        let erasure = |name: &VolumeName| rpc::Erasure { volume: name.to_string(), ..rpc::Erasure::default() };
        let old_entries = disk.trash.iter().filter(|(_, it)| it.record.is_old_copy).map(|(id, _)| id.to_string());
        rpc::DiskReport {
            disk_id: text(&disk.id),
            replaces: text(&disk.replaces),
            mount_point: self.hosts[node].mount_point(),
            unwritable: if disk.is_read_only { "the disk is read-only" } else { "" }.to_owned(),
            space: Some(disk.space()),
            pending: disk.records.values().filter(|it| !it.handed_out).map(|it| it.volume.clone()).collect(),
            volumes: volumes(&|_, it| it.handed_out),
            missing: volumes(&|name, it| it.handed_out && disk.data_of(name).is_none()),
            sharing: volumes(&|_, it| is_sharing(it)),
            rebound: disk.records.values().filter(is_rebound).map(|it| claim(&it.volume)).collect(),
            transits: disk.transits(),
            snapshots: disk.snapshots.values().map(|it| it.listed.clone()).collect(),
            standbys: disk.standbys.iter().map(|(id, it)| it.listed(id)).collect(),
            mirrors: disk.mirrors.iter().map(|(id, volume)| (id.to_string(), volume.to_string())).collect(),
            trash: disk.listed_trash(),
            trash_count: disk.trash.len() as u64,
            deleted: disk.trash.iter().filter(|(_, it)| it.is_deleted).map(|(id, _)| id.to_string()).collect(),
            old_copies: volumes(&|_, it| it.is_old_copy).into_iter().chain(old_entries).collect(),
            erasures: disk.erasing.iter().map(erasure).collect(),
            ..rpc::DiskReport::default()
        }
    }

    pub(super) fn describe(&mut self, node: &NodeName, call: rpc::Describe) -> Answer<rpc::Described> {
        let records =
            self.expect(node, call.disk)?.records.values().filter(|it| call.volumes.contains(&it.volume.name));
        Ok(rpc::Described {
            volumes: records.clone().map(|it| it.volume.clone()).collect(),
            restored_from: records.filter_map(|it| Some(it.restored_from.as_ref()?.to_string())).collect(),
            ..rpc::Described::default()
        })
    }

    pub(super) fn find_strays(&self, node: &NodeName, call: &rpc::FindStrays) -> rpc::Strays {
        let disk = self.shown_on(node);
        let stray = |(directory, data): (&String, &Directory)| rpc::Stray {
            directory: directory.clone(),
            entries: data.writes.into(),
            ..rpc::Stray::default()
        };
        let mut strays = Vec::from_iter(disk.directories.iter().filter(|it| !disk.is_taken(it.0)).map(stray));
        strays.sort_by_key(|it| !call.sought.contains(&it.directory));
        rpc::Strays { strays }
    }

    pub(super) fn examine(&self, node: &NodeName, call: &rpc::Examine) -> rpc::Examined {
        let find = |directory: &String| {
            let disk = self.shown_on(node);
            let data = disk.directories.get(directory);
            // A seal leaves a symlink in the volume's place.
            let blockers = disk.sealed.keys().map(|name| &disk.records[name].volume.directory);
            let is_behind_symlink = disk.symlinks.keys().chain(blockers).any(|link| is_within(directory, link));
            rpc::Finding {
                exists: data.is_some(),
                is_absent: data.is_none() && !is_behind_symlink,
                has_files: data.is_some_and(|it| it.writes > 0),
                was_copied: false,
                named_by: self.namer(node, directory, &call.others).unwrap_or_default(),
                mounted_by: (call.with_mounts && data.is_some() && self.sees_mount(node, directory)).then_some(1),
            }
        };
        rpc::Examined { findings: call.directories.iter().map(find).collect() }
    }
}

impl Disk {
    /// A volume's files, in their place or sealed.
    pub(super) fn data_of(&self, name: &VolumeName) -> Option<&Directory> {
        let in_place = || self.directories.get(&self.records.get(name)?.volume.directory);
        self.sealed.get(name).map(|(_, data)| data).or_else(in_place)
    }

    pub fn transits(&self) -> Vec<rpc::Transit> {
        let sealed = self.sealed.iter().map(|(name, (ticket, _))| (&self.records[name], ticket, true));
        let all = sealed.chain(self.arriving.values().map(|it| (&it.record, &it.ticket, false)));
        all.map(|(it, ticket, sealed)| rpc::Transit { volume: Some(it.volume.clone()), ticket: ticket.clone(), sealed })
            .collect()
    }

    fn space(&self) -> rpc::Space {
        let pending = self.records.values().filter(|it| !it.handed_out).map(Record::promised);
        let pending = pending.chain(self.standbys.values().map(|it| it.reserved));
        rpc::Space {
            file_system: 0,
            total: self.size,
            free: if self.is_full { 0 } else { self.size },
            held: pending.chain(self.arriving.values().map(|it| it.reserved.saturating_sub(it.filled))).sum(),
            promised: self.promised(),
        }
    }
}
