//! `purge`: erases what is named, and takes no pattern.

use holdfast_core::model::Action;
use holdfast_proto::NodeName;
use kube::Client;

use super::{Kind, Leftover, request};
use crate::{
    PluginError,
    console::{Consent, say},
    load,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The names to erase, as `trash` and `orphans` print them.
    #[arg(required = true)]
    names: Vec<String>,
    /// The node that has the data. Give it when two nodes list the same name.
    #[arg(long)]
    node: Option<NodeName>,
}

pub async fn run(client: &Client, mut options: Options, consent: Consent) -> Result<(), PluginError> {
    let cache = load::read(client).await?;
    options.names.sort();
    options.names.dedup();
    let mut plan = Vec::new();
    for name in &options.names {
        let leftover = Leftover::only(Leftover::matching(&cache, options.node.as_ref(), |it| it.name() == name), name)?;
        let action = match leftover.kind {
            Kind::Trashed(it) => Action::PurgeTrash(it.id.clone()),
            Kind::Orphan(it) => Action::PurgeOrphan(it.name.clone()),
            Kind::Stray(it) => Action::PurgeStray(it.directory.clone()),
        };
        plan.push((request::spec(&leftover, action)?, leftover));
    }
    plan.iter().for_each(|(_, leftover)| say(format!("Erase for good: {leftover}")));
    if !consent.ask()? {
        return Ok(());
    }
    let mut left = 0;
    for (spec, leftover) in plan {
        let outcome = request::ask(client, &spec, async |_| Ok(())).await;
        left += usize::from(outcome.is_err());
        say(format!(
            "{}: {}",
            leftover.name(),
            outcome.map_or_else(|error| error.to_string(), |()| "purged".to_owned())
        ));
    }
    if left == 0 { Ok(()) } else { Err(PluginError::Refused(format!("{left} could not be purged; see above"))) }
}
