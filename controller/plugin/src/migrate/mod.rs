//! `migrate`: what a switch from local-path-provisioner would meet. It only reads, and needs no Holdfast installed.

mod commands;
mod discover;
mod findings;
mod reading;
mod removal;
mod sources;
mod values;
mod workload;

use holdfast_core::{local_path::Setup, settings::Config};
use holdfast_proto::{ObjectName, text::printable};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Client;

use self::{commands::Target, workload::Workload};
use crate::{PluginError, console::say, install, load};

pub async fn run(client: &Client, namespace: Option<&ObjectName>, only_values: bool) -> Result<(), PluginError> {
    let installed = match load::config(client).await {
        Err(PluginError::NoConfig(_)) => None,
        other => Some(other?),
    };
    let (workloads, own_config) = tokio::try_join!(Workload::all(client), install::config_map(client))?;
    let target = Target { namespace: client.default_namespace(), config: own_config.as_ref() };
    let configured = installed.as_ref().and_then(|config| config.local_path.as_ref());
    let mut found = discover::find(client, &workloads, configured, namespace).await?;
    let mut classes = load::all::<StorageClass>(client).await?;
    classes.retain(|class| found.settings.provisioners.contains(&class.provisioner));
    found.caveats.extend(classes.iter().filter_map(|class| removal::class_caveat(class, &found.removal)));
    let setup = Setup::parse(&found.settings, &found.data);
    let values = values::render(target.values(&workloads), &found, setup.as_ref().ok(), &classes);
    if only_values {
        found.caveats.iter().for_each(|caveat| eprintln!("{}", printable(caveat, 1000)));
        values.lines().for_each(say);
        return Ok(());
    }

    let config = Config { local_path: Some(found.settings.clone()), ..installed.clone().unwrap_or_default() };
    let mut cache = load::read_with(client, config).await?;
    findings::assume(&mut cache, &found, setup.as_ref().ok(), &classes);
    section("Found", findings::found(&cache, &found, setup.as_ref().ok()));
    section("Will be adopted where they are", findings::adoptable(&cache));
    section("At risk", findings::risks(&cache, &found, &setup));
    section("Already leaked", findings::leaks(&cache));
    section(
        "Values, which `kubectl holdfast migrate --values` prints alone",
        values.lines().map(str::to_owned).collect(),
    );
    section("Commands", target.commands(&found, &classes, namespace));
    Ok(())
}

fn section(title: &str, lines: Vec<String>) {
    say(format!("{title}:"));
    if lines.is_empty() {
        say("  nothing");
    }
    lines.iter().for_each(|line| say(format!("  {line}")));
    say("");
}
