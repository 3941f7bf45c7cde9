//! What Holdfast notes on a PV: where its data is, and its policies.

use holdfast_types::{Backend, DiskId, NodeName, PoolPath, RelativePath, rpc, text::quoted};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Node, Place, Recreation, StandbyRef, annotation};
use crate::{keys, settings::Policy};

/// Of its moves, and of its failovers.
const MAX_REMEMBERED: usize = 16;

/// What the annotations of one of Holdfast's PVs say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeAttributes {
    pub place: Place,
    pub directory: RelativePath,
    pub limit: Option<Backend>,
    pub disk: DiskId,
    pub mount_point: String,
    pub machine_id: String,
    pub node_uid: String,
    pub policy: Policy,
    /// What is wrong with the annotations that an admin may edit.
    pub slip: Option<String>,
    /// A pod that names it has been scheduled.
    pub used: bool,
    /// An operator has said that its disk will not return.
    pub forgotten: bool,
    /// An operator has chosen this copy, whose record still says that it is an old one.
    pub takes_old_copy: bool,
    /// Only for writing a PV: its kubelet cannot see the directory, and so must not look for it.
    pub hidden_from_kubelet: bool,
    pub replacement: Option<Box<Recreation>>,
    pub local_path: Option<Box<LocalPathVolume>>,
    /// The pool that it was made in, if its PV says.
    pub pool: Option<String>,
    pub moved_from: Option<NodeName>,
    /// The fingerprints of the VolumeMoves that have moved it, latest first, with commas between them.
    pub past_moves: Option<Box<str>>,
    /// The one that is kept up to date, and after it those that count until that is whole.
    pub standbys: Box<[StandbyRef]>,
    /// The disks that it has failed over from, latest first, with commas between them.
    pub failovers: Option<Box<str>>,
    /// The text of a [`ClaimNote`](super::ClaimNote). Only a volume that would go to the trash is given one.
    pub claim_note: Option<Box<str>>,
}

/// Of a volume whose PV stands under another provisioner's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPathVolume {
    pub provisioner: String,
    /// Every node shows it. The annotated node is only the one whose agent does the work at present.
    pub is_shared: bool,
    /// A user's script was to remove it, when the config was last known.
    pub is_scripted: bool,
}

impl VolumeAttributes {
    /// Those of a volume that no pod has used yet.
    pub fn new(
        node: &Node,
        path: PoolPath,
        directory: RelativePath,
        disk: DiskId,
        mount_point: String,
        policy: Policy,
    ) -> Self {
        Self {
            place: Place { node: node.name.clone(), path },
            directory,
            limit: None,
            disk,
            mount_point,
            machine_id: node.machine_id.clone(),
            node_uid: node.uid.clone(),
            policy,
            slip: None,
            used: false,
            forgotten: false,
            takes_old_copy: false,
            hidden_from_kubelet: false,
            replacement: None,
            local_path: None,
            pool: None,
            moved_from: None,
            past_moves: None,
            standbys: Box::default(),
            failovers: None,
            claim_note: None,
        }
    }

    /// The annotations that say where the data is.
    pub fn whereabouts(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let always = [
            (keys::FORMAT, keys::PV_FORMATS[usize::from(self.limit.is_some())].to_owned()),
            (keys::NODE, self.place.node.to_string()),
            (keys::NODE_UID, self.node_uid.clone()),
            (keys::MACHINE_ID, self.machine_id.clone()),
            (keys::DISK_ID, self.disk.to_string()),
            (keys::POOL_PATH, self.place.path.to_string()),
            (keys::MOUNT_POINT, self.mount_point.clone()),
        ];
        let moved_from = self.moved_from.as_ref().map(|node| (keys::MOVED_FROM, node.to_string()));
        let past_moves = self.past_moves.as_ref().map(|list| (keys::LAST_MOVE, list.to_string()));
        always
            .into_iter()
            .chain(moved_from)
            .chain(past_moves)
            .chain(Self::standbys_text(&self.standbys).map(|text| (keys::STANDBYS, text)))
            .chain(self.failovers.as_ref().map(|list| (keys::FAILOVERS, list.to_string())))
            .chain(self.takes_old_copy.then(|| (keys::TAKES_OLD_COPY, "true".to_owned())))
            .chain(self.limit.map(|limit| (keys::LIMIT, limit.to_string())))
    }

    pub fn has_moved_by(&self, fingerprint: &str) -> bool {
        entries(self.past_moves.as_deref()).any(|it| it == fingerprint)
    }

    /// What [`Self::past_moves`] becomes by one more move.
    pub fn past_moves_after(&self, fingerprint: &str) -> Option<Box<str>> {
        Some(put_first(fingerprint, self.past_moves.as_deref()))
    }

    /// The value of [`keys::STANDBYS`].
    pub fn standbys_text(standbys: &[StandbyRef]) -> Option<String> {
        (!standbys.is_empty()).then(|| serde_json::json!(standbys).to_string())
    }

    pub fn has_failed_over_from(&self, disk: &DiskId) -> bool {
        entries(self.failovers.as_deref()).any(|it| it == disk.as_str())
    }

    /// What [`Self::failovers`] becomes when it fails over from the disk that it has now.
    pub fn failovers_after_loss(&self) -> Option<Box<str>> {
        Some(put_first(self.disk.as_str(), self.failovers.as_deref()))
    }

    /// All that a PV with these is annotated with.
    pub fn annotations(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let is_scripted = self.local_path.as_ref().is_some_and(|local_path| local_path.is_scripted);
        let flags = [(keys::USED, self.used), (keys::SCRIPTED, is_scripted)].into_iter().filter(|(_, is_set)| *is_set);
        let note = self.claim_note.as_ref().map(|text| (keys::CLAIM_NOTE, text.to_string()));
        self.whereabouts()
            .chain(self.policy.annotations())
            .chain(note)
            .chain(flags.map(|(key, _)| (key, "true".to_owned())))
    }

    pub fn provisioner(&self) -> &str {
        self.local_path.as_ref().map_or(keys::PROVISIONER, |local_path| &local_path.provisioner)
    }

    /// Whether the controller is in the middle of replacing its PV or its claim.
    pub fn is_in_flux(&self) -> bool {
        self.replacement.is_some()
    }

    pub fn is_shared(&self) -> bool {
        self.local_path.as_ref().is_some_and(|local_path| local_path.is_shared)
    }

    /// Whether the record of this volume on a disk at `place` is the one that the PV means.
    pub fn is_at(&self, place: &Place, disk: &DiskId) -> bool {
        self.disk == *disk && self.place.path == place.path && (self.is_shared() || self.place.node == place.node)
    }

    /// The path that the PV names.
    pub fn path(&self) -> String {
        format!("{}{}", self.place.path.join(&self.directory), inner_path(self.limit))
    }

    pub fn disk_ref(&self) -> rpc::DiskRef {
        rpc::DiskRef { pool_path: self.place.path.to_string(), id: self.disk.to_string() }
    }
}

fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.into_iter().flat_map(|list| list.split(','))
}

fn put_first(entry: &str, list: Option<&str>) -> Box<str> {
    Vec::from_iter([entry].into_iter().chain(entries(list)).take(MAX_REMEMBERED)).join(",").into()
}

/// From a volume's directory to what a pod gets.
fn inner_path(limit: Option<Backend>) -> String {
    if limit.is_some_and(Backend::is_loop) {
        format!("/{}/{}", Backend::MOUNT_FOLDER, Backend::PAYLOAD)
    } else {
        String::new()
    }
}

/// The error completes "because".
pub(super) fn read(meta: &ObjectMeta, path: Option<&str>, has_affinity: bool) -> Result<Box<VolumeAttributes>, String> {
    fn required<T: std::str::FromStr<Err: std::fmt::Display>>(meta: &ObjectMeta, key: &str) -> Result<T, String> {
        let text = annotation(meta, key).ok_or_else(|| format!("its annotation {key} is missing; put it back"))?;
        text.parse().map_err(|error| format!("in its annotation {key}, {error}; correct it"))
    }
    let format: String = required(meta, keys::FORMAT)?;
    if !keys::PV_FORMATS.contains(&format.as_str()) {
        return Err(format!("it has format {}, which this release does not know; upgrade Holdfast", quoted(&format)));
    }
    let pool_path: PoolPath = required(meta, keys::POOL_PATH)?;
    let local_path = annotation(meta, keys::PROVISIONED_BY).filter(|name| *name != keys::PROVISIONER).map(|name| {
        let is_scripted = annotation(meta, keys::SCRIPTED) == Some("true");
        Box::new(LocalPathVolume { provisioner: name.to_owned(), is_shared: !has_affinity, is_scripted })
    });
    let named = |text: String| {
        Backend::ALL.into_iter().find(|it| it.to_string() == text).ok_or_else(|| {
            format!("its annotation {} is {}, which is not a kind of limit; correct it", keys::LIMIT, quoted(&text))
        })
    };
    let limit = (format != keys::PV_FORMATS[0]).then(|| required(meta, keys::LIMIT).and_then(named)).transpose()?;
    let directory = path.and_then(|path| pool_path.directory_of(path.strip_suffix(&inner_path(limit))?));
    let (policy, slip) = Policy::of_volume(meta);
    let replacement = annotation(meta, keys::REPLACEMENT).map(serde_json::from_str).transpose();
    Ok(Box::new(VolumeAttributes {
        directory: directory
            .ok_or_else(|| format!("its path does not lie safely beneath its pool path {pool_path}"))?,
        place: Place { node: required(meta, keys::NODE)?, path: pool_path },
        limit,
        disk: required(meta, keys::DISK_ID)?,
        mount_point: annotation(meta, keys::MOUNT_POINT).unwrap_or("/").to_owned(),
        machine_id: annotation(meta, keys::MACHINE_ID).unwrap_or_default().to_owned(),
        node_uid: annotation(meta, keys::NODE_UID).unwrap_or_default().to_owned(),
        policy,
        slip,
        local_path,
        pool: annotation(meta, keys::POOL).map(str::to_owned),
        moved_from: annotation(meta, keys::MOVED_FROM).and_then(|name| name.parse().ok()),
        past_moves: annotation(meta, keys::LAST_MOVE).map(Into::into),
        // A damaged list names none. What it named is then kept or erased as any standby that no PV names.
        standbys: annotation(meta, keys::STANDBYS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        failovers: annotation(meta, keys::FAILOVERS).map(Into::into),
        claim_note: annotation(meta, keys::CLAIM_NOTE).map(Into::into),
        used: annotation(meta, keys::USED) == Some("true"),
        takes_old_copy: annotation(meta, keys::TAKES_OLD_COPY) == Some("true"),
        forgotten: annotation(meta, keys::FORGOTTEN) == Some("true"),
        hidden_from_kubelet: false,
        replacement: replacement.map_err(|_| format!("its annotation {} is damaged; remove it", keys::REPLACEMENT))?,
    }))
}
