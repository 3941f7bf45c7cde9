//! `doctor`: checks the install, and then tries it.

mod checks;
mod options;
mod probe;
mod short_lived;
mod snapshots;
mod starting;
mod trial;
mod verdicts;

use kube::Client;

use self::verdicts::Verdicts;
use crate::{PluginError, console::Consent, load};

pub use self::options::Options;

pub async fn run(client: &Client, options: &Options, consent: Consent) -> Result<(), PluginError> {
    starting::wait_for_agents(client, options).await?;
    let (verdicts, mut cache) = (Verdicts::default(), load::read_anyway(client).await?);
    if let Some(node) = options.node.as_ref().filter(|node| !cache.nodes.contains_key(*node)) {
        return Err(PluginError::Refused(format!("there is no node {node}; see `kubectl get nodes`")));
    }
    checks::kinds(client, &verdicts).await?;
    let has_leader = checks::leader(client, &verdicts).await?;
    checks::config(client, &verdicts).await?;
    let attached = checks::agents(client, &cache, options, &verdicts).await?;
    // Only a leader keeps the figures of the disks current.
    if has_leader {
        verdicts.section(|| checks::disks(&cache, options, &attached, &verdicts));
        checks::stand_ins(&cache, options, &verdicts);
        if crate::snapshots::add_if_allowed(client, &mut cache).await {
            verdicts.section(|| snapshots::check(&cache, options, &attached, &verdicts));
        }
    }
    verdicts.section(|| checks::classes(&cache, options, &verdicts));
    checks::protection(&cache, options, &verdicts);
    let nodes = cache.nodes.values().filter(|node| options.has_node(&node.name));
    short_lived::warnings(&cache, nodes).iter().for_each(|it| verdicts.warn(it));
    if has_leader && !consent.is_dry_run() {
        trial::run(client, &cache, options, &attached, &verdicts).await?;
    }
    match verdicts.failures.get() {
        0 => Ok(()),
        failures => Err(PluginError::Unhealthy(failures)),
    }
}
