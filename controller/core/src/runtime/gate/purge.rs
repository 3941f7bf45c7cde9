//! Whether data that seems to have no PV may go.

use holdfast_types::{
    DiskId, RelativePath, VolumeName,
    rpc::{self, permit::Call},
};
use tokio::time::Instant;

use super::{
    Permit,
    denial::{Denial, named_by},
    evidence::{examine, has_data, named_path, others},
    live_list,
};
use crate::{
    model::{Cache, Claim, ObjectKey, Orphan, Place, TrashEntry, Volume},
    runtime::{ApiError, Ports, State},
};

#[derive(Clone, Copy, Debug)]
pub struct Leftover<'a> {
    place: &'a Place,
    disk: &'a DiskId,
    kind: Kind<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Kind<'a> {
    Trashed(&'a TrashEntry),
    Orphan(&'a Orphan),
    /// A directory with no record, and the name of the record that it gets before it is released.
    Stray(&'a VolumeName, &'a RelativePath),
}

impl<'a> Leftover<'a> {
    pub fn trashed(place: &'a Place, disk: &'a DiskId, entry: &'a TrashEntry) -> Self {
        Self { place, disk, kind: Kind::Trashed(entry) }
    }

    pub fn orphan(place: &'a Place, disk: &'a DiskId, record: &'a Orphan) -> Self {
        Self { place, disk, kind: Kind::Orphan(record) }
    }

    pub fn stray(place: &'a Place, disk: &'a DiskId, name: &'a VolumeName, directory: &'a RelativePath) -> Self {
        Self { place, disk, kind: Kind::Stray(name, directory) }
    }

    /// What `restore` and `purge` call it.
    fn id(&self) -> &'a VolumeName {
        match self.kind {
            Kind::Trashed(entry) => &entry.id,
            Kind::Orphan(record) => &record.name,
            Kind::Stray(name, _) => name,
        }
    }

    /// The name that its PV had. local-path-provisioner starts a directory's name with it.
    fn volume(&self) -> Option<VolumeName> {
        match self.kind {
            Kind::Trashed(TrashEntry { record, .. }) | Kind::Orphan(record) => Some(record.name.clone()),
            Kind::Stray(_, directory) => directory.split().1.split_once('_')?.0.parse().ok(),
        }
    }

    fn claim(&self) -> Option<ObjectKey> {
        match self.kind {
            Kind::Trashed(TrashEntry { record, .. }) | Kind::Orphan(record) => Some(record.claim()),
            Kind::Stray(_, directory) => {
                let (namespace, name) = directory.split().1.split_once('_')?.1.split_once('_')?;
                ObjectKey::new(namespace, name)
            }
        }
    }

    fn directory(&self) -> Option<&'a RelativePath> {
        match self.kind {
            Kind::Trashed(_) => None,
            Kind::Orphan(record) => Some(&record.directory),
            Kind::Stray(_, directory) => Some(directory),
        }
    }
}

/// Why it stays. It completes "because". `namesake` is the PV with its volume's name, and whether that has its data.
fn objection(
    cache: &Cache,
    it: Leftover<'_>,
    is_expiry: bool,
    namesake: Option<(&Volume, bool)>,
    unseen: &[Claim],
) -> Option<String> {
    let (id, name, owner) = (it.id(), it.volume(), it.claim());
    if cache.is_being_restored(id) {
        return Some("it is being restored".to_owned());
    }
    let is_this_copy = |volume: &Volume| volume.attrs().is_none_or(|attrs| attrs.disk == *it.disk);
    match (namesake, it.kind) {
        (Some((volume, _)), Kind::Orphan(_)) if is_this_copy(volume) => return Some(may_name(&volume.name)),
        (Some((volume, _)), _) if volume.is_due() => {}
        (Some((volume, false)), _) => {
            return Some(format!(
                "PV {} is not seen to have another copy; see that PV's Events and its claim's, or delete both",
                volume.name
            ));
        }
        (Some((volume, true)), Kind::Trashed(entry)) if entry.deleted && is_expiry => {
            return Some(format!("it may be newer than the data that PV {} has; compare the two", volume.name));
        }
        _ => {}
    }
    let (is_served, names) =
        (namesake.is_some_and(|(volume, has_data)| has_data && !volume.is_due()), [Some(id), name.as_ref()]);
    let waits = |claim: &&Claim| match claim.volume.as_deref() {
        wanted if wanted == name.as_ref().map(VolumeName::as_str) && wanted.is_some() => {
            // A tenant can name any volume, and so must not be able to keep another namespace's trash for ever.
            !is_served && (!is_expiry || owner.as_ref().is_some_and(|key| key.namespace == claim.key.namespace))
        }
        wanted if wanted == Some(id.as_str()) => true,
        // The objects are from before it was restored under another name.
        _ => Some(&claim.key) == owner.as_ref() && cache.volume_of(claim).is_some_and(|own| cache.lacks_data(own)),
    };
    let cached = names.into_iter().flatten().flat_map(|name| cache.claims_naming(name));
    if let Some(claim) = cached.chain(owner.as_ref().and_then(|key| cache.claims.get(key))).chain(unseen).find(waits) {
        return Some(format!("claim {} has no other copy; restore it, or delete the claim first", claim.key));
    }
    let directory = it.directory()?;
    if let Some(inner) = cache.pool_path_in(it.place, directory) {
        return Some(format!("it holds the pool path {inner}"));
    }
    // The node of a PV that has no record yet may have this very folder.
    let leads_here = |other: &&Volume| {
        let theirs = other.path().and_then(|path| it.place.path.directory_of(&path));
        matches!(it.kind, Kind::Stray(..)) && theirs.is_some_and(|theirs| theirs.overlaps(directory))
    };
    let other = cache.rival(it.place, None, directory).or_else(|| cache.foreign_volumes().find(leads_here));
    other.map(|other| format!("PV {} names its files", other.name))
}

fn may_name(volume: &VolumeName) -> String {
    format!("PV {volume} may name it; see `kubectl holdfast repair --dry-run`")
}

/// As far as the cache knows. That is enough to keep data, and spares the live reads.
pub fn cached_objection(cache: &Cache, it: Leftover<'_>) -> Option<String> {
    let namesake = it.volume().and_then(|name| cache.volumes.get(&name));
    objection(cache, it, true, namesake.map(|volume| (volume, cache.shows_data(volume))), &[])
}

/// The PV of this name, read past the caches. It is kept out of reach while a move may have taken it away.
pub async fn live_namesake(ports: &impl Ports, name: &VolumeName) -> Result<Option<Volume>, Denial> {
    let before = ports.live_volume(name).await?;
    let moves = ports.live_moves().await?;
    if let Some(it) = moves.iter().find(|it| !it.status.phase.has_ended() && it.status.volume.as_ref() == Some(name)) {
        return Err(Denial::Kept(format!("VolumeMove {} has not ended", it.name)));
    }
    let after = ports.live_volume(name).await?;
    if before.is_some() == after.is_some() { Ok(after) } else { Err(ApiError::Stale.into()) }
}

/// Reads past the caches that no PV leads to this volume on this disk, and that none is about to.
pub async fn check_unnamed(ports: &impl Ports, disk: &DiskId, name: &VolumeName) -> Result<(), Denial> {
    match live_namesake(ports, name).await? {
        Some(volume) if volume.attrs().is_none_or(|attrs| attrs.disk == *disk) => Err(Denial::Kept(may_name(name))),
        _ => Ok(()),
    }
}

pub async fn authorize(
    state: &State,
    ports: &impl Ports,
    it: Leftover<'_>,
    is_expiry: bool,
    since: Instant,
) -> Result<Permit, Denial> {
    let unseen = live_list::unseen(state, ports, since).await?;
    let volume = match it.volume() {
        Some(name) => live_namesake(ports, &name).await?,
        None => None,
    };
    let namesake = match &volume {
        Some(volume) => Some((volume, has_data(ports, volume).await)),
        None => None,
    };
    let others = {
        let cache = state.cache();
        objection(&cache, it, is_expiry, namesake, &unseen.claims).map_or(Ok(()), |why| Err(Denial::Kept(why)))?;
        let mut others = others(&cache, (it.place, it.disk), None, &unseen.volumes);
        others.extend(cache.volumes_adrift().filter(|_| !is_expiry).filter_map(named_path));
        others
    };
    if let Kind::Stray(_, directory) = it.kind {
        // Or a refusal would leave it with the record that it is about to get.
        for finding in examine(ports, it.place, [directory], others.clone(), true).await? {
            let mounted = finding.mounted_by.map(|process| format!("process {process} on the node has it mounted"));
            let why = (!finding.named_by.is_empty()).then(|| named_by(finding.named_by)).or(mounted);
            why.map_or(Ok(()), |why| Err(Denial::Kept(why)))?;
        }
    }
    let disk = it.place.disk_ref(it.disk);
    let call = match it.directory().map(ToString::to_string) {
        None => Call::Purge(rpc::Purge { disk, id: it.id().to_string() }),
        Some(directory) => {
            Call::Release(rpc::Release { disk, volume: it.id().to_string(), directory, ..rpc::Release::default() })
        }
    };
    Ok(Permit::new(&it.place.node, call, others))
}
