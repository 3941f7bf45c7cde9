//! Has a released volume's data removed, and then its PV.

use holdfast_proto::wire::{self, Teardown, call::Request, reply::Outcome};

use crate::{
    local_path::Invocation,
    metrics::Operation,
    model::{Change, Home, ScriptRun, Stage, Volume},
    reconcile::{ApiError, CallError, Error, Next, Notice, Ports, REMINDER, Reason, State, Write, script, trash},
    settings::{Cleanup, duration_text},
};

/// `volume` must have been read live.
pub async fn perform(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    home: &Home,
    by_script: bool,
) -> Result<Next, Error> {
    let outcome = remove_data(state, ports, volume, home, by_script).await.inspect_err(|error| {
        if !matches!(error, Error::Call(CallError::Detached) | Error::Api(ApiError::Stale)) {
            let message = format!("Cannot remove the volume on node {}: {error}", home.place.node);
            ports.notify(Notice::warning(volume, Reason::VolumeFailedDelete, message));
        }
    });
    // The disk's task, or the script's pod, wakes this task when the data is gone.
    let wire::Released { gone: true, kept } = outcome? else { return Ok(Next::After(REMINDER)) };
    ports.write(Write::RemoveVolume { volume: volume.name.clone(), version: volume.version.clone() }).await?;
    state.observe(Change::Reclaimed(volume.name.clone(), volume.version.uid.clone()));
    state.tally.success(Operation::Reclaim, &volume.version.uid);
    if kept {
        let message = format!(
            "The PV is removed and {} stays: it is another volume's too, or the teardown script has left it. If no PV \
             names it, it is listed as an orphan",
            home.path()
        );
        ports.notify(Notice::normal(volume, Reason::DirectoryKept, message));
    } else if let Some(claim) = volume.claim.as_ref().filter(|_| !home.policy.keep_deleted_for.is_zero()) {
        let message = format!(
            "The data is kept for {} on node {}. `kubectl holdfast restore {} -n {}` brings it back",
            duration_text(home.policy.keep_deleted_for),
            home.place.node,
            claim.name,
            claim.namespace
        );
        ports.notify(Notice::normal(volume, Reason::Trashed, message));
    } else if home.policy.cleanup == Cleanup::Agent && !by_script {
        let message = format!("The agent on node {} has erased the data", home.place.node);
        ports.notify(Notice::normal(volume, Reason::Erasing, message));
    }
    let claim = volume.claim.as_ref().map(ToString::to_string);
    tracing::info!(volume = %volume.name, claim, node = %home.place.node, kept, "reclaimed a volume");
    Ok(Next::Never)
}

async fn remove_data(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    home: &Home,
    by_script: bool,
) -> Result<wire::Released, Error> {
    let release = async |teardown: Teardown| {
        let call = wire::Release {
            disk: Some(home.disk_ref()),
            volume: volume.name.to_string(),
            directory: home.directory.to_string(),
            teardown: teardown.into(),
            keep: trash::keep(&home.policy),
            ticket: String::new(),
            erase: home.policy.cleanup == Cleanup::Agent,
            claim_namespace: volume.claim.as_ref().map(|key| key.namespace.to_string()).unwrap_or_default(),
            claim_name: volume.claim.as_ref().map(|key| key.name.to_string()).unwrap_or_default(),
        };
        match ports.call(&home.place.node, Request::Release(call)).await? {
            Outcome::Released(released) => Ok::<_, Error>(released),
            _ => Err(CallError::Nonsense.into()),
        }
    };
    if !by_script {
        return release(Teardown::None).await;
    }
    let (node, path) = (home.place.node.clone(), home.path());
    let run = ScriptRun { stage: Stage::Teardown, volume: volume.name.clone(), claim: None, node, path };
    let invocation = Invocation { run, bytes: volume.bytes, access: Default::default() };
    let checked = release(Teardown::Before).await?;
    if checked.gone || !script::has_run(state, ports, &invocation).await? {
        return Ok(checked);
    }
    release(Teardown::After).await
}
