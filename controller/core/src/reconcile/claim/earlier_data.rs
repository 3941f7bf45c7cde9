//! A claim whose pathPattern leads to a directory that another node has from before, and the selected one has not.

use std::time::Duration;

use futures::future::join_all;
use holdfast_types::{NodeName, RelativePath};
use tokio::time::timeout;

use super::{create::CreateRequest, redirect};
use crate::{
    model::{Cache, Claim, ObjectKey, Place, Volume},
    runtime::{Event, Ports, Reason, State, gate},
};

/// A claim costs no more calls than this. In a larger cluster, the nodes that are known to have something come first.
const MAX_ASKED: usize = 16;
/// A sick node must not hold up a claim on another.
const PATIENCE: Duration = Duration::from_secs(2);

pub enum Verdict {
    /// The claim goes to the node with the data.
    Follow(NodeName, Event),
    /// The volume is made where the scheduler has chosen.
    Warn(Event),
}

/// What a place has under the directory's name.
#[derive(PartialEq)]
enum Sight {
    Data,
    /// A PV or an orphan says that it has data, and the agent does not show that, as when the disk is not mounted.
    Remembered,
    Nothing,
    NoAnswer,
}

impl Sight {
    fn may_have_data(&self) -> bool {
        matches!(self, Self::Data | Self::Remembered)
    }
}

pub async fn look(state: &State, ports: &impl Ports, claim: &Claim, create: &CreateRequest) -> Option<Verdict> {
    let parameters = &create.terms.parameters;
    let directory: RelativePath = create.call.volume.as_ref()?.directory.parse().ok()?;
    if parameters.local_path.is_none() || parameters.is_shared() || directory.as_str().contains(&claim.version.uid) {
        return None;
    }
    let others = elsewhere(&state.cache(), claim, create, &directory);
    let sight = async |(place, is_known): &(Place, bool)| sight(state, ports, place, &directory, *is_known).await;
    let own: Vec<_> = {
        let cache = state.cache();
        create.places().map(|place| (place.clone(), last_owner(&cache, &place, &directory).is_some())).collect()
    };
    if others.is_empty() {
        return None;
    }
    let here = join_all(own.iter().map(sight)).await;
    if here.iter().any(Sight::may_have_data) {
        return None;
    }
    let there = join_all(others.iter().map(sight)).await;
    let is_certain = here.iter().all(|it| *it == Sight::Nothing) && !there.contains(&Sight::Remembered);
    let found: Vec<&Place> =
        others.iter().zip(&there).filter(|(_, it)| it.may_have_data()).map(|(it, _)| &it.0).collect();
    let paths = found.iter().map(|it| format!("{} on node {}", it.path.join(&directory), it.node));
    let data = format!("The claim's directory has data from before in {}", Vec::from_iter(paths).join(" and "));
    match found[..] {
        [] => None,
        [only] if is_certain && redirect::can_go_to(&state.cache(), claim, &only.node) => {
            let event = Event::normal(claim, Reason::DataElsewhere, format!("{data}, so the pod is sent there"));
            Some(Verdict::Follow(only.node.clone(), event))
        }
        _ => {
            let message = format!(
                "{data}. The volume on node {} starts empty; to use that data, create the claim again and keep its pod \
                 to the node that has it",
                create.node.name
            );
            Some(Verdict::Warn(Event::warning(claim, Reason::DataElsewhere, message)))
        }
    }
}

async fn sight(state: &State, ports: &impl Ports, place: &Place, directory: &RelativePath, is_known: bool) -> Sight {
    let is_faulty = state.cache().reports.get(place).is_some_and(|report| report.fault.is_some());
    let asking = timeout(PATIENCE, gate::examine(ports, place, [directory], Vec::new(), false));
    let finding = if is_faulty { None } else { asking.await.ok().and_then(|it| it.ok()?.pop()) };
    match finding {
        Some(it) if it.has_files => Sight::Data,
        Some(it) if it.exists || !is_known => Sight::Nothing,
        _ if is_known => Sight::Remembered,
        _ => Sight::NoAnswer,
    }
}

/// The other nodes' places where the claim would get the directory, each with whether its namespace has left it there.
fn elsewhere(cache: &Cache, claim: &Claim, create: &CreateRequest, directory: &RelativePath) -> Vec<(Place, bool)> {
    let nodes = cache.nodes.values().filter(|node| node.name != create.node.name);
    let places = nodes.flat_map(|node| {
        let paths = cache.pool(&create.terms.parameters.pool, node).into_iter().flat_map(|pool| &pool.paths);
        paths.map(|path| Place { node: node.name.clone(), path: path.clone() })
    });
    let with_owner = places.map(|place| (last_owner(cache, &place, directory), place));
    let is_its_own = |owner: &ObjectKey| owner.namespace == claim.key.namespace;
    let open = with_owner.filter(|(owner, _)| owner.as_ref().map_or(create.call.takes_existing, is_its_own));
    let mut open: Vec<_> = open.map(|(owner, place)| (place, owner.is_some())).collect();
    open.sort_by_cached_key(|(place, is_known)| {
        let mut strays = cache.surveys.get(place).into_iter().flat_map(|survey| &survey.strays);
        (!is_known, !strays.any(|stray| stray.directory.overlaps(directory)))
    });
    let is_free = |place: &Place| cache.rival(place, None, directory).is_none_or(|it| is_retained(cache, it));
    open.into_iter().filter(|(place, _)| is_free(place)).take(MAX_ASKED).collect()
}

/// The claim whose retained volume, or whose orphan, has the directory.
fn last_owner(cache: &Cache, place: &Place, directory: &RelativePath) -> Option<ObjectKey> {
    let mut volumes = cache.volumes_at(place).filter(|(volume, _)| is_retained(cache, volume));
    let retained =
        volumes.find(|(_, attrs)| attrs.directory == *directory).and_then(|(volume, _)| volume.claim.clone());
    retained.or_else(|| Some(cache.disks.get(place)?.orphans.iter().find(|it| it.directory == *directory)?.claim()))
}

/// A claim may be made again before Kubernetes has marked its earlier PV as Released.
fn is_retained(cache: &Cache, volume: &Volume) -> bool {
    !volume.deletes && volume.claim_uid.is_some() && cache.claim_of(volume).is_none()
}
