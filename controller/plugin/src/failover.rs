//! `failover`: has the standby of a lost volume take its place. The controller checks the loss again.

use holdfast_core::{
    model::{Failover, ObjectKey},
    reconcile::failover::{assess, objection_to_deleting, spec},
};
use holdfast_proto::ObjectName;
use kube::Client;

use crate::{
    PluginError,
    api::claim_named,
    console::{Consent, say},
    load,
    output::age,
    volume_move,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The name of the PersistentVolumeClaim.
    claim: ObjectName,
    /// Leave out the other claims of its pod, which may then be of another instant or on another node.
    #[arg(long)]
    alone: bool,
    /// Create the VolumeMove and return, without waiting for it to finish.
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(
    client: &Client,
    namespace: &ObjectName,
    options: Options,
    consent: Consent,
) -> Result<(), PluginError> {
    let key = ObjectKey { namespace: namespace.clone(), name: options.claim };
    claim_named(client, &key).await?;
    let mut cache = load::read(client).await?;
    load::add_pods(client, &mut cache, Some(namespace.as_str())).await?;
    let refused = |why: String| PluginError::Refused(format!("claim {key} cannot fail over, because {why}"));
    let own = cache.claims.get(&key).and_then(|claim| cache.fellow(claim));
    let own = own.ok_or_else(|| refused("it is not bound to a Holdfast volume".to_owned()))?;
    if own.attrs.standbys.is_empty() {
        return Err(refused("it has no standby; only a volume with standbyEvery gets one".to_owned()));
    }
    let group = if options.alone { vec![own] } else { cache.standby_group(own) };
    let generations = assess(&cache, &group).map_err(refused)?;
    for (member, generation) in group.iter().zip(&generations) {
        let (from, to) = (&member.attrs.place.node, &generation.standby.node);
        let (instant, age) = (generation.instant(), age(generation.seconds()));
        say(format!(
            "{}: fail over from node {from} to the standby on node {to}, which is of {instant}, {age} ago",
            member.claim.key
        ));
    }
    let mut holders =
        Vec::from_iter(group.iter().flat_map(|it| cache.users(&it.claim.key)).filter(|pod| pod.holds_volumes()));
    holders.sort_by_key(|pod| &pod.key);
    holders.dedup_by_key(|pod| &pod.key);
    for pod in holders {
        let fate = objection_to_deleting(&cache, pod, &group)
            .map_or("delete".to_owned(), |why| format!("wait, because {why}"));
        say(format!("pod {}: {fate}", pod.key));
    }
    say(
        "What was written after that instant is lost. If the old volume returns, it is kept in the trash, and not used.",
    );
    if !consent.ask()? {
        return Ok(());
    }
    let specs = group.iter().map(|it| spec(it, &group, Failover::default())).collect();
    volume_move::start(client, &cache, specs, options.no_wait).await
}
