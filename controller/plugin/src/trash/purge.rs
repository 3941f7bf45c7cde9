//! `purge`: erases what is named, and takes no pattern.

use holdfast_core::model::{Action, Cache, snapshot::Handle};
use holdfast_proto::NodeName;
use kube::Client;

use super::{Kind, Leftover, request};
use crate::{
    PluginError,
    console::{Consent, say},
    load,
    snapshots::{
        self,
        orphan::{Orphan, may_be_meant},
    },
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The names to erase, as `trash` and `orphans` print them, or the handles of orphaned snapshots.
    #[arg(required = true)]
    names: Vec<String>,
    /// The node that has the data. Give it when two nodes list the same name.
    #[arg(long)]
    node: Option<NodeName>,
}

pub async fn run(client: &Client, mut options: Options, consent: Consent) -> Result<(), PluginError> {
    let mut cache = load::read(client).await?;
    // Only a snapshot's handle is taken, since a name that the snapshot had may be a claim's too.
    let is_snapshot = |cache: &Cache, name: &String| name.parse::<Handle>().is_ok() && may_be_meant(cache, name);
    if options.names.iter().any(|name| is_snapshot(&cache, name)) {
        snapshots::add(client, &mut cache).await?;
    }
    options.names.sort();
    options.names.dedup();
    let mut plan = Vec::new();
    for name in &options.names {
        if is_snapshot(&cache, name) {
            let orphan = Orphan::find(&cache, name, None)?;
            plan.push((orphan.purge_request(), name, orphan.to_string()));
            continue;
        }
        let leftover = Leftover::only(Leftover::matching(&cache, options.node.as_ref(), |it| it.name() == name), name)?;
        let action = match leftover.kind {
            Kind::Trashed(it) => Action::PurgeTrash(it.id.clone()),
            Kind::Orphan(it) => Action::PurgeOrphan(it.name.clone()),
            Kind::Stray(it) => Action::PurgeStray(it.directory.clone()),
        };
        plan.push((request::spec(&leftover, action)?, name, leftover.to_string()));
    }
    plan.iter().for_each(|(_, _, leftover)| say(format!("Erase for good: {leftover}")));
    if !consent.ask()? {
        return Ok(());
    }
    let mut left = 0;
    for (spec, name, _) in plan {
        let outcome = request::ask(client, &spec, async |_| Ok(())).await;
        left += usize::from(outcome.is_err());
        say(format!("{name}: {}", outcome.map_or_else(|error| error.to_string(), |()| "purged".to_owned())));
    }
    if left == 0 { Ok(()) } else { Err(PluginError::Refused(format!("{left} could not be purged; see above"))) }
}
