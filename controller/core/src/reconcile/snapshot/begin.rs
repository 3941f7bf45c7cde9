//! Gives a VolumeSnapshot of one of Holdfast's claims its class and its content. The snapshot-controller can do neither
//! for a PV that is not CSI.

use std::time::Duration;

use futures::future::{join, try_join};
use holdfast_types::{Backend, ObjectName, text::quoted};

use super::hold;
use crate::{
    keys,
    model::{
        Cache, ObjectKey,
        snapshot::{ContentSource, NewContent, Snapshot},
    },
    runtime::{ApiError, Error, Event, Next, Ports, QUIET_WAIT, REMINDER, Reason, State, Write},
};

#[derive(Debug, PartialEq)]
enum Step {
    Nothing,
    /// The text completes "because".
    Wait(String),
    Classify(ObjectName),
    Create(Box<NewContent>),
}

pub async fn reconcile(state: &State, ports: &impl Ports, key: &ObjectKey, waited: Duration) -> Result<Next, Error> {
    let Some(snapshot) = state.cache().snapshots.get(key).cloned() else { return Ok(Next::Never) };
    let step = decide(&state.cache(), &snapshot);
    match step {
        Step::Nothing => {}
        Step::Wait(_) if waited < QUIET_WAIT => return Ok(Next::After(QUIET_WAIT - waited)),
        Step::Wait(why) => {
            ports.notify(Event::warning(
                &*snapshot,
                Reason::SnapshotWaiting,
                format!("The snapshot waits, because {why}"),
            ));
            return Ok(Next::After(REMINDER));
        }
        Step::Classify(class) => {
            let classified = ports.write(Write::ClassifySnapshot(key.clone(), snapshot.version.clone(), class));
            try_join(classified, hold(state, ports, &snapshot)).await?;
        }
        // Both at once, since the snapshot-controller reports an error for as long as there is no content.
        Step::Create(content) => {
            match join(ports.write(Write::CreateContent(content)), hold(state, ports, &snapshot)).await {
                (Err(ApiError::Exists), held) => held?,
                (created, held) => created.and(held)?,
            }
        }
    }
    Ok(Next::Never)
}

/// Whether the snapshot is about to get its content.
pub fn is_due(cache: &Cache, snapshot: &Snapshot) -> bool {
    matches!(decide(cache, snapshot), Step::Classify(_) | Step::Create(_))
}

fn decide(cache: &Cache, snapshot: &Snapshot) -> Step {
    let (Some(key), Some(name)) = (snapshot.claim(), snapshot.content()) else { return Step::Nothing };
    // One that has been bound is of an earlier instant, and must not be taken again if its content is lost.
    if snapshot.terminating || snapshot.is_bound || cache.contents.contains_key(&name) {
        return Step::Nothing;
    }
    let class = snapshot.class.as_ref().and_then(|name| cache.snapshot_classes.get(name));
    let claim = cache.claims.get(&key);
    let Some((volume, attrs)) = claim.and_then(|claim| cache.bound_volume(claim)) else {
        return match claim {
            _ if class.is_none() => Step::Nothing,
            None => Step::Wait(format!("claim {} does not exist; create it, or delete the snapshot", key.name)),
            Some(claim) if cache.volume_of(claim).is_some_and(|it| it.attrs().is_none()) => {
                Step::Wait(format!("the volume of claim {} is not Holdfast's; use a class of its own driver", key.name))
            }
            Some(_) => Step::Wait(format!("claim {} is not Bound; start a pod that uses it", key.name)),
        };
    };
    match (&snapshot.class, class) {
        (None, _) => default_class(cache).map_or_else(Step::Wait, Step::Classify),
        (Some(name), None) => Step::Wait(format!(
            "there is no VolumeSnapshotClass {name} with the driver {}; create the snapshot again with the class {}",
            keys::PROVISIONER,
            keys::SNAPSHOT_CLASS
        )),
        (Some(name), Some(class)) if let Some(parameter) = &class.parameter => Step::Wait(format!(
            "VolumeSnapshotClass {name} has the parameter {}, and Holdfast's have none; remove it, and set maxPause on the StorageClass or the PV",
            quoted(parameter)
        )),
        (_, Some(class)) => Step::Create(Box::new(NewContent {
            name,
            snapshot: snapshot.key.clone(),
            place: attrs.place.clone(),
            disk: attrs.disk.clone(),
            deletes: class.deletes,
            is_block: attrs.limit == Some(Backend::Block),
            class: snapshot.class.clone(),
            source: ContentSource::Volume { name: volume.name.clone(), snapshot_uid: snapshot.version.uid.clone() },
        })),
    }
}

/// The one that is marked as the default, or else the shipped one.
fn default_class(cache: &Cache) -> Result<ObjectName, String> {
    let classes = &cache.snapshot_classes;
    match Vec::from_iter(classes.iter().filter(|(_, it)| it.is_default).map(|(name, _)| name))[..] {
        [only] => Ok(only.clone()),
        [] => classes.keys().find(|it| it.as_str() == keys::SNAPSHOT_CLASS).cloned().ok_or_else(|| {
            format!(
                "it names no class, and the driver {} has no default one; set spec.volumeSnapshotClassName",
                keys::PROVISIONER
            )
        }),
        [first, second, ..] => Err(format!(
            "the VolumeSnapshotClasses {first} and {second} are both the default; unmark one, or set spec.volumeSnapshotClassName"
        )),
    }
}
