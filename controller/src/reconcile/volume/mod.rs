//! Reclaims a PV: first the data, then the object, then the finalizer.

mod decide;

use std::time::Duration;

use holdfast_proto::{
    VolumeName,
    wire::{self, call::Request, reply::Outcome},
};

use self::decide::{Step, decide};
use super::{CallError, Error, Next, Notice, Ports, REMINDER, Reason, State, Write};
use crate::model::{Home, Volume};

pub async fn reconcile(state: &State, ports: &impl Ports, name: &VolumeName, waited: Duration) -> Result<Next, Error> {
    let Some(mut volume) = state.world().volumes.get(name).cloned() else { return Ok(Next::Never) };
    let mut step = decide(&state.world(), &volume, waited);
    if matches!(step, Step::Release(_)) {
        // The cache can say when to look, but never that data may be erased.
        let Some(live) = ports.live_volume(name).await? else { return Ok(Next::Never) };
        step = decide(&state.world(), &live, waited);
        volume = live;
    }
    match step {
        Step::Nothing => Ok(Next::Never),
        Step::Wait { notice, recheck } => {
            notice.into_iter().for_each(|notice| ports.notify(notice));
            Ok(Next::After(recheck))
        }
        Step::SetFinalizer(present) => {
            ports.write(Write::SetFinalizer { volume: volume.name, version: volume.version, present }).await?;
            Ok(Next::Never)
        }
        Step::Release(home) => release(ports, volume, &home).await,
    }
}

async fn release(ports: &impl Ports, volume: Volume, home: &Home) -> Result<Next, Error> {
    let call = wire::Release {
        disk: Some(home.disk_ref()),
        volume: volume.name.to_string(),
        directory: home.directory.to_string(),
    };
    let error = match ports.call(&home.place.node, Request::Release(call)).await {
        // The disk's task wakes this one when the data is gone.
        Ok(Outcome::Released(wire::Released { gone: false })) => return Ok(Next::After(REMINDER)),
        Ok(Outcome::Released(wire::Released { gone: true })) => {
            ports.write(Write::RemoveVolume { volume: volume.name.clone(), version: volume.version }).await?;
            let claim = volume.claim.map(|claim| claim.to_string());
            tracing::info!(volume = %volume.name, claim, node = %home.place.node, "erased a volume and removed its PV");
            return Ok(Next::Never);
        }
        Ok(_) => CallError::Nonsense,
        Err(error) => error,
    };
    if error != CallError::Detached {
        let message = format!("Cannot erase the volume on node {}: {error}", home.place.node);
        ports.notify(Notice::warning(&volume, Reason::VolumeFailedDelete, message));
    }
    Err(error.into())
}
