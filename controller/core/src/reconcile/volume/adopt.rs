//! Takes another provisioner's PV into Holdfast's care: first a record beside the data, then the annotations.

use holdfast_types::{
    PoolPath, RelativePath,
    rpc::{self, call::Request, reply::Outcome},
    text::printable,
};
use tokio::time::Instant;

use crate::{
    keys,
    model::{Annotations, Guest, Home, Node, Place, Stage, Volume, World, takeover::Evidence},
    reconcile::loss,
    runtime::{CallError, Error, Next, Notice, Ports, Reason, Write},
    settings::{Parameters, Policy, Pool, VolumeType},
};

#[derive(Debug, PartialEq)]
pub struct Adoption {
    /// On a shared path, each that may see it.
    calls: Vec<(Node, rpc::Adopt)>,
    base: PoolPath,
    directory: RelativePath,
    policy: Policy,
    guest: Guest,
    binding: Option<String>,
}

/// On a shared path, this many nodes are asked at a time.
pub const MAX_STEWARDS: usize = 8;

/// The error completes "because".
pub fn plan(world: &World, volume: &Volume, evidence: &Evidence, now: Instant) -> Result<Adoption, String> {
    let scripts = world.scripts().ok_or("the ConfigMap with its base paths is missing, or has never been valid")?;
    let (base, directory) = world.base_of_foreign(evidence)?;
    let mut nodes =
        if evidence.has_affinity { vec![world.node_of_foreign(volume, evidence)?] } else { world.stewards(&base) };
    nodes.truncate(MAX_STEWARDS);
    if !nodes.iter().any(|node| world.agents.contains(&node.name)) {
        return Err(format!(
            "{} has no agent",
            nodes.first().map_or("the cluster".into(), |it| format!("node {}", it.name))
        ));
    }

    let class =
        world.classes.get(&volume.class).filter(|it| !it.is_own() && it.parameters.is_ok() && evidence.has_affinity);
    let mut written =
        class.map_or_else(|| [("protectNode".into(), "never".into())].into(), |it| it.written_parameters.clone());
    let volume_type = if volume.is_host_path { VolumeType::HostPath } else { VolumeType::Local };
    written.insert("volumeType".into(), volume_type.to_string());
    written.extend(volume.pin.as_ref().map(|pin| ("nodeAffinityKey".into(), pin.key.clone())));
    written.extend((!evidence.has_affinity).then(|| ("cleanup".into(), "agent".into())));
    let policy = Parameters::parse(&written).map_err(|error| format!("it {error}"))?.policy;

    let record = rpc::Volume {
        directory: directory.to_string(),
        parameters: written,
        access_modes: evidence.access_modes.clone(),
        provisioner: evidence.provisioner.clone(),
        ..volume.record()
    };
    let call = |node: &Node| {
        let place = Place { node: node.name.clone(), path: base.clone() };
        let candidate = loss::candidate(world, &place, &Pool::GUEST_RULES, now);
        (node.clone(), rpc::Adopt { volume: Some(record.clone()), candidate: Some(candidate) })
    };
    let guest = Guest {
        provisioner: evidence.provisioner.clone(),
        is_shared: !evidence.has_affinity,
        is_scripted: scripts.has(Stage::Teardown),
    };
    Ok(Adoption {
        calls: nodes.into_iter().map(call).collect(),
        base,
        directory,
        policy,
        guest,
        binding: world.binding_to_note(volume),
    })
}

pub async fn perform(ports: &impl Ports, volume: &Volume, adoption: Adoption) -> Result<Next, Error> {
    let mut failure = None;
    for (node, call) in &adoption.calls {
        match ports.call(&node.name, Request::Adopt(call.clone())).await {
            Ok(Outcome::Created(created)) => return annotate(ports, volume, &adoption, node, &created).await,
            other => failure = failure.or(Some((node, other.err().unwrap_or(CallError::Nonsense)))),
        }
    }
    let Some((node, error)) = failure else { return Ok(Next::Never) };
    ports.notify(refusal(volume, &format!("on node {}, {error}", node.name)));
    Err(error.into())
}

pub fn refusal(volume: &Volume, why: &str) -> Notice {
    let way_out = if volume.is_due() || (volume.deletes && volume.is_released_unproven()) {
        ". If its data is gone already, delete the PV"
    } else {
        ""
    };
    Notice::warning(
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
    let home = Home {
        guest: Some(Box::new(adoption.guest.clone())),
        used: true,
        ..Home::new(node, adoption.base.clone(), adoption.directory.clone(), disk, mount_point, adoption.policy)
    };
    let is_set = |key| volume.evidence().is_some_and(|it| it.policies.contains(&key));
    let mut annotations: Annotations =
        home.annotations().filter(|it| !is_set(it.0)).map(|(key, it)| (key, Some(it))).collect();
    annotations.insert(keys::FORGOTTEN, None);
    annotations.extend(adoption.binding.clone().map(|mark| (keys::BOUND, Some(mark))));
    let (name, version) = (volume.name.clone(), volume.version.clone());
    ports.write(Write::AnnotateVolume { volume: name, version, annotations, retain: false }).await?;
    ports.notify(Notice::normal(volume, Reason::Adopted, format!("Adopted where it is, in {}", home.place)));
    Ok(Next::Never)
}
