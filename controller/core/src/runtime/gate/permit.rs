//! The gate's leave to remove data, and how it is used.

use holdfast_types::{
    NodeName,
    rpc::{self, Teardown, call::Request, permit::Call, reply::Outcome},
};

use crate::{
    model::{ScriptRun, Stage, Volume, VolumeAttributes, takeover::Invocation},
    runtime::{CallError, Error, Message, Ports, State, script},
};

/// Leave to remove one thing on one node. It rests on live reads, so it is used at once.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    node: NodeName,
    pub(super) terms: rpc::Permit,
    /// An agent that predates the gate must not be sent the call alone.
    pub(super) needs_terms: bool,
}

impl Permit {
    pub(super) fn new(node: &NodeName, call: Call, others: Vec<rpc::NamedPath>) -> Self {
        Self {
            node: node.clone(),
            terms: rpc::Permit { call: Some(call), others, ..rpc::Permit::default() },
            needs_terms: false,
        }
    }

    /// Whether a standby goes to the trash, and is not erased.
    pub fn keeps_standby(&self) -> bool {
        matches!(&self.terms.call, Some(Call::DiscardStandby(call)) if call.keep.is_some())
    }

    /// Anything but a release is done when this returns.
    pub async fn carry_out(self, ports: &impl Ports) -> Result<rpc::Released, CallError> {
        self.send(ports).await
    }

    /// For a released volume that a user's script removes. The script's pod wakes the caller's task.
    pub async fn tear_down(
        mut self,
        state: &State,
        ports: &impl Ports,
        (volume, attrs): (&Volume, &VolumeAttributes),
    ) -> Result<rpc::Released, Error> {
        let (node, path) = (self.node.clone(), attrs.path());
        let run = ScriptRun { stage: Stage::Teardown, volume: volume.name.clone(), claim: None, node, path };
        let invocation = Invocation { run, bytes: volume.bytes, access: Default::default() };
        let checked = self.at(Teardown::Before).send(ports).await?;
        if checked.gone || !script::has_run(state, ports, &invocation).await? {
            return Ok(checked);
        }
        Ok(self.at(Teardown::After).send(ports).await?)
    }

    fn at(&mut self, stage: Teardown) -> &Self {
        if let Some(Call::Release(call)) = &mut self.terms.call {
            call.set_teardown(stage);
        }
        self
    }

    async fn send(&self, ports: &impl Ports) -> Result<rpc::Released, CallError> {
        let outcome = match ports.send(&self.node, Message::permitted(Request::Permit(self.terms.clone()))).await {
            // During an upgrade, the controller's own checks have to do.
            Err(CallError::Outdated) if let Some(call) = self.bare() => {
                ports.send(&self.node, Message::permitted(call)).await
            }
            outcome => outcome,
        };
        match (outcome?, &self.terms.call) {
            (Outcome::Released(released), _) => Ok(released),
            (_, Some(Call::Release(_))) => Err(CallError::Nonsense),
            _ => Ok(rpc::Released { gone: true, kept: false }),
        }
    }

    fn bare(&self) -> Option<Request> {
        Some(match self.terms.call.clone().filter(|_| !self.terms.keep_whole_copy && !self.needs_terms)? {
            Call::Release(call) => Request::Release(call),
            Call::Purge(call) => Request::Purge(call),
            Call::Settle(call) => Request::Settle(call),
            Call::Abort(call) => Request::Abort(call),
            Call::DiscardSnapshot(_) | Call::RollBack(_) | Call::DiscardStandby(_) => return None,
        })
    }
}
