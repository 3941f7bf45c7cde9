//! `move` and `drain`: make VolumeMoves, and wait for them.

mod drain;
mod progress;

use std::collections::BTreeSet;

use holdfast_core::{
    model::{Cache, Move, MoveObject, MoveSpec, ObjectKey, Pod, short_hash},
    reconcile::objection_to_evicting,
    settings::{Downtime, duration_text},
};
use holdfast_k8s::apply;
use holdfast_proto::{NodeName, ObjectName, PoolPath};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use serde_json::json;

pub use self::drain::drain;
use crate::{
    PluginError,
    api::attempt,
    console::{Consent, say},
    load,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node to move to. Without it, the scheduler chooses, unless --to-pool or --to-path is given.
    #[arg(long)]
    to: Option<NodeName>,
    /// The pool to move to, on the volume's own node unless --to names another.
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to_pool: Option<String>,
    /// The pool path to move to, on the volume's own node unless --to names another.
    #[arg(long)]
    to_path: Option<PoolPath>,
    /// Evict the pods that use a volume, once little is left to copy. This shows a plan, and asks.
    #[arg(long)]
    evict: bool,
    /// Evict only if the last round is expected to take no longer, such as 2m. By default, moves.maxDowntime.
    #[arg(long, requires = "evict", value_parser = |text: &str| Downtime::try_from(text.to_owned()))]
    max_downtime: Option<Downtime>,
    /// Create the VolumeMove and return, without waiting for it to finish.
    #[arg(long)]
    no_wait: bool,
}

impl Options {
    /// For claims that are on node `from`, and must end on one node.
    fn specs(&self, group: &BTreeSet<ObjectKey>, from: Option<&NodeName>) -> Vec<MoveSpec> {
        let together: Vec<_> = group.iter().filter(|_| group.len() > 1).map(|key| key.name.clone()).collect();
        let spec = |claim: &ObjectKey| MoveSpec {
            to: self.target(from).cloned(),
            to_pool: self.to_pool.clone(),
            to_path: self.to_path.clone(),
            together: together.clone(),
            evict: self.evict,
            max_downtime_seconds: self.max_downtime.map(|it| it.0.as_secs()),
            ..MoveSpec::of(claim.clone())
        };
        group.iter().map(spec).collect()
    }

    fn names_a_disk(&self) -> bool {
        self.to_pool.is_some() || self.to_path.is_some()
    }

    fn target<'a>(&'a self, from: Option<&'a NodeName>) -> Option<&'a NodeName> {
        self.to.as_ref().or(from.filter(|_| self.names_a_disk()))
    }

    fn describe_target(&self, from: Option<&NodeName>) -> String {
        let node = self.target(from).map_or("a node that the scheduler chooses", NodeName::as_str);
        match (&self.to_path, &self.to_pool) {
            (Some(path), _) => format!("{path} on {node}"),
            (None, Some(pool)) => format!("pool {pool} on {node}"),
            (None, None) => node.to_owned(),
        }
    }

    /// The lines of a plan that say what becomes of the pods with these claims.
    fn evictions<'a>(&self, cache: &Cache, claims: impl Iterator<Item = &'a ObjectKey>) -> Vec<String> {
        let claims = BTreeSet::from_iter(claims);
        let holders =
            claims.iter().flat_map(|claim| cache.users(claim)).filter(|pod| self.evict && pod.holds_volumes());
        let line = |pod: &Pod| {
            let own = Vec::from_iter(pod.claims.iter().filter(|key| claims.contains(key)).cloned());
            match objection_to_evicting(cache, pod, &own) {
                Some(why) => format!("pod {}: wait until you stop it, because {why}", pod.key),
                None => format!("pod {}: evict", pod.key),
            }
        };
        let mut lines = Vec::from_iter(holders.map(line).collect::<BTreeSet<_>>());
        let most = self.max_downtime.or(cache.config.as_ref().map(|it| it.moves.max_downtime));
        lines.extend(most.filter(|_| !lines.is_empty()).map(|most| {
            format!(
                "A pod runs on until its last round is expected to take {} at most. One replica of a workload moves at \
                 a time, as its PodDisruptionBudget allows.",
                duration_text(most.0)
            )
        }));
        lines
    }
}

pub async fn one(client: &Client, claim: ObjectKey, options: &Options, consent: Consent) -> Result<(), PluginError> {
    crate::api::claim_named(client, &claim).await?;
    let mut cache = load::read(client).await?;
    load::add_pods(client, &mut cache, Some(claim.namespace.as_str())).await?;
    let node_of = |key: &ObjectKey| {
        Some(&cache.bound_volume(cache.claims.get(key)?).filter(|it| it.0.pin.is_some())?.1.place.node)
    };
    let from = node_of(&claim);
    if from.is_none() && options.names_a_disk() && options.to.is_none() {
        return Err(PluginError::Refused(format!("claim {claim} is not bound to a Holdfast volume on a node")));
    }
    let stays_on_node = options.names_a_disk() && options.target(from) == from;
    let others = cache.users(&claim).filter(|pod| !pod.finished && !stays_on_node).flat_map(|pod| &pod.claims);
    let others = others.filter(|key| node_of(key).is_some() && node_of(key) == from);
    let group: BTreeSet<ObjectKey> = others.chain([&claim]).cloned().collect();
    group
        .iter()
        .filter(|key| **key != claim)
        .for_each(|key| say(format!("{key}: moves too, because one pod uses both claims")));
    if consent.is_dry_run() || options.evict {
        let verb = if consent.is_dry_run() { "would move" } else { "move" };
        say(format!("{claim}: {verb} to {}", options.describe_target(from)));
        options.evictions(&cache, group.iter()).iter().for_each(say);
        if !consent.ask()? {
            return Ok(());
        }
    }
    start(client, &cache, options.specs(&group, from), options.no_wait).await
}

/// The move under way that differs from this one at most in what it may do to pods.
fn same<'a>(cache: &'a Cache, spec: &MoveSpec) -> Option<&'a Move> {
    let like = |it: &Move| MoveSpec {
        evict: it.spec.evict,
        max_downtime_seconds: it.spec.max_downtime_seconds,
        ..spec.clone()
    };
    cache.unfinished_moves().find(|it| !it.terminating && it.spec == like(it))
}

pub async fn start(client: &Client, cache: &Cache, specs: Vec<MoveSpec>, no_wait: bool) -> Result<(), PluginError> {
    let (api, mut names) = (Api::<MoveObject>::all(client.clone()), Vec::new());
    for spec in specs {
        // It keeps what it has copied, and gets the new terms.
        let (name, is_as_wanted) = match same(cache, &spec) {
            Some(it) => (it.name.clone(), it.spec == spec || !spec.evict),
            None => (new_name(&spec.claim)?, false),
        };
        if !is_as_wanted {
            attempt("create the VolumeMove", apply(&api, name.as_str(), json!({"spec": spec}))).await?;
        }
        names.push(name);
    }
    if no_wait {
        names.iter().for_each(|name| say(format!("volumemove.holdfast.storage/{name} created")));
        return Ok(());
    }
    progress::follow(&api, names).await
}

fn new_name(claim: &ObjectKey) -> Result<ObjectName, PluginError> {
    let (name, unique) = (claim.name.as_str(), short_hash(&format!("{claim} {}", Timestamp::now())));
    let name = format!("{}-{}", name[..name.len().min(40)].trim_end_matches(['-', '.']), &unique[..8]);
    name.parse().map_err(|error| PluginError::Refused(format!("{error}")))
}
