//! Takes another provisioner's PV into Holdfast's care: first a record beside the data, then the annotations.

use std::{collections::BTreeSet, time::Duration};

use holdfast_types::{
    PoolPath, RelativePath,
    rpc::{self, call::Request, reply::Outcome},
    text::printable,
};
use tokio::time::Instant;

use super::dataless;
use crate::{
    keys,
    model::{
        Annotations, Cache, LocalPathVolume, Node, Place, Stage, Volume, VolumeAttributes, takeover::ForeignVolume,
    },
    reconcile::{node_loss, shared_path},
    runtime::{CallError, Error, Event, Next, Ports, Reason, State, Write},
    settings::{Parameters, Policy, Pool, VolumeType},
};

#[derive(Debug, PartialEq)]
pub struct Adoption {
    /// On a shared path, each that may see it.
    nodes: Vec<Node>,
    record: rpc::Volume,
    base: PoolPath,
    directory: RelativePath,
    policy: Policy,
    local_path: LocalPathVolume,
    binding: Option<String>,
}

/// On a shared path, this many nodes are asked at a time.
pub const MAX_STEWARDS: usize = 8;
const AGENT_IS_LATE: Duration = Duration::from_secs(60);

/// The error completes "because".
pub fn plan(cache: &Cache, volume: &Volume, foreign: &ForeignVolume) -> Result<Adoption, String> {
    let scripts = cache.scripts().ok_or("the ConfigMap with its base paths is missing, or has never been valid")?;
    let (base, directory) = cache.base_of_foreign(volume, foreign)?;
    let mut nodes = if foreign.has_affinity {
        vec![cache.node_of_foreign(volume, foreign)?]
    } else {
        // The path may be a plain folder on each node, and then the data is where the PV was made.
        let selected = foreign.selected_node.as_ref().and_then(|name| cache.nodes.get(&name.parse().ok()?));
        let others = cache.agents.iter().filter_map(|name| cache.nodes.get(name));
        selected.into_iter().chain(cache.nodes_for_shared_path(&base)).chain(others).collect()
    };
    let mut seen = BTreeSet::new();
    nodes.retain(|node| seen.len() < MAX_STEWARDS && seen.insert(&node.name));
    if !nodes.iter().any(|node| cache.agents.contains(&node.name)) {
        return Err(format!(
            "{} has no agent",
            nodes.first().map_or("the cluster".into(), |it| format!("node {}", it.name))
        ));
    }

    let class =
        cache.classes.get(&volume.class).filter(|it| !it.is_own() && it.parameters.is_ok() && foreign.has_affinity);
    let mut written =
        class.map_or_else(|| [("protectNode".into(), "never".into())].into(), |it| it.written_parameters.clone());
    let volume_type = if volume.is_host_path { VolumeType::HostPath } else { VolumeType::Local };
    written.insert("volumeType".into(), volume_type.to_string());
    written.extend(volume.pin.as_ref().map(|pin| ("nodeAffinityKey".into(), pin.key.clone())));
    written.extend((!foreign.has_affinity).then(|| ("cleanup".into(), "agent".into())));
    let policy = Parameters::parse(&written).map_err(|error| format!("it {error}"))?.policy;

    let record = rpc::Volume {
        directory: directory.to_string(),
        parameters: written,
        access_modes: foreign.access_modes.clone(),
        provisioner: foreign.provisioner.clone(),
        ..volume.record()
    };
    let local_path = LocalPathVolume {
        provisioner: foreign.provisioner.clone(),
        is_shared: !foreign.has_affinity,
        is_scripted: scripts.has(Stage::Teardown),
    };
    Ok(Adoption {
        nodes: nodes.into_iter().cloned().collect(),
        record,
        base,
        directory,
        policy,
        local_path,
        binding: cache.binding_to_note(volume),
    })
}

pub async fn perform(
    state: &State,
    ports: &impl Ports,
    volume: &Volume,
    mut adoption: Adoption,
    waited: Duration,
) -> Result<Next, Error> {
    let base = adoption.base.clone();
    let at = |node: &Node| Place { node: node.name.clone(), path: base.clone() };
    if let Some(first) = adoption.nodes.first_mut().filter(|_| adoption.local_path.is_shared)
        && let Some(steward) = shared_path::steward(state, ports, &at(first)).await
    {
        *first = steward;
    }
    let mut failures = Vec::new();
    for node in &adoption.nodes {
        let candidate = node_loss::candidate(&state.cache(), &at(node), &Pool::LOCAL_PATH_RULES, Instant::now());
        let call = rpc::Adopt { volume: Some(adoption.record.clone()), candidate: Some(candidate) };
        match ports.call(&node.name, Request::Adopt(call)).await {
            Ok(Outcome::Created(created)) => return annotate(ports, volume, &adoption, node, &created).await,
            // What this node has may be a stand-in. The one that made the volume may only be restarting.
            Err(CallError::Detached) if failures.is_empty() && waited < AGENT_IS_LATE => {
                return Err(CallError::Detached.into());
            }
            other => failures.push((at(node), other.err().unwrap_or(CallError::Nonsense))),
        }
    }
    if dataless::has_no_data(state, ports, volume, (&adoption.directory, &failures), waited).await {
        return dataless::remove(ports, volume, "its directory does not exist").await;
    }
    let Some((place, error)) = failures.into_iter().next() else { return Ok(Next::Never) };
    ports.notify(refusal(volume, &format!("on node {}, {error}", place.node)));
    Err(error.into())
}

pub fn refusal(volume: &Volume, why: &str) -> Event {
    let way_out = if volume.is_due() || (volume.deletes && volume.is_released_unproven()) {
        ". If its data is gone already, delete the PV"
    } else {
        ""
    };
    Event::warning(
        volume,
        Reason::NotAdopted,
        format!("The PV is not adopted and its data is not touched, because {why}{way_out}"),
    )
}

async fn annotate(
    ports: &impl Ports,
    volume: &Volume,
    adoption: &Adoption,
    node: &Node,
    created: &rpc::Created,
) -> Result<Next, Error> {
    let (disk, mount_point) =
        (created.disk_id.parse().or(Err(CallError::Nonsense))?, printable(&created.mount_point, 1024));
    let attrs = VolumeAttributes {
        local_path: Some(Box::new(adoption.local_path.clone())),
        used: true,
        ..VolumeAttributes::new(
            node,
            adoption.base.clone(),
            adoption.directory.clone(),
            disk,
            mount_point,
            adoption.policy,
        )
    };
    let is_set = |key| volume.foreign().is_some_and(|it| it.policies.contains(&key));
    let mut annotations: Annotations =
        attrs.annotations().filter(|it| !is_set(it.0)).map(|(key, it)| (key, Some(it))).collect();
    annotations.insert(keys::FORGOTTEN, None);
    annotations.extend(adoption.binding.clone().map(|mark| (keys::BOUND, Some(mark))));
    let (name, version) = (volume.name.clone(), volume.version.clone());
    ports.write(Write::AnnotateVolume { volume: name, version, annotations, retain: false }).await?;
    ports.notify(Event::normal(
        volume,
        Reason::Adopted,
        format!("Holdfast has adopted the volume where it is, in {}", attrs.place),
    ));
    Ok(Next::Never)
}
