//! A user's own setup and teardown. A pod that has succeeded stays until its PV is written or removed, since it is
//! the only proof that the script has run.

use super::{ApiError, Error, Ports, State, Write};
use crate::model::{HelperState, Pod, takeover::Invocation};

/// Has the script run, and says whether it has succeeded. Its pod's progress wakes the caller's task.
pub async fn has_run(state: &State, ports: &impl Ports, invocation: &Invocation) -> Result<bool, Error> {
    let write = {
        let cache = state.cache();
        let scripts = cache.scripts().ok_or(ApiError::Stale)?;
        match scripts.pod_key(&invocation.run).and_then(|key| cache.pods.get(&key)) {
            None => Write::StartPod(Box::new(scripts.pod(invocation).ok_or(ApiError::Stale)?)),
            Some(pod) => match pod.script() {
                Some((run, state)) if *run == invocation.run => return Ok(*state == HelperState::Succeeded),
                // It is for another node, or the other provisioner has left it.
                _ => removal(pod),
            },
        }
    };
    let is_removal = matches!(write, Write::RemovePod { .. });
    match ports.write(write).await {
        Ok(()) if is_removal => Err(ApiError::Stale.into()),
        Ok(()) | Err(ApiError::Exists) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The pod stays until its kubelet has ended it, so that no script runs twice at once.
pub fn removal(pod: &Pod) -> Write {
    Write::RemovePod { pod: pod.key.clone(), uid: pod.uid.clone(), at_once: false }
}
