//! `migrate`: what a switch from local-path-provisioner would meet. It only reads, and needs no Holdfast installed.

mod discover;
mod findings;
mod values;

use holdfast_core::{local_path::Setup, settings::Config};
use holdfast_proto::{ObjectName, text::printable};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Client, ResourceExt};

use self::discover::Found;
use crate::{PluginError, console::say, load};

pub async fn run(client: &Client, namespace: Option<&ObjectName>, only_values: bool) -> Result<(), PluginError> {
    let installed = match load::config(client).await {
        Err(PluginError::NoConfig(_)) => None,
        other => Some(other?),
    };
    let found =
        discover::find(client, installed.as_ref().and_then(|config| config.local_path.as_ref()), namespace).await?;
    let mut classes = load::all::<StorageClass>(client).await?;
    classes.retain(|class| found.settings.provisioners.contains(&class.provisioner));
    let setup = Setup::parse(&found.settings, &found.data);
    let values = values::render(&found, setup.as_ref().ok(), &classes);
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
    section("Commands", commands(&found, &classes, namespace, installed.is_some()));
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

fn commands(
    found: &Found,
    classes: &[StorageClass],
    namespace: Option<&ObjectName>,
    is_installed: bool,
) -> Vec<String> {
    let reuse = if is_installed { " --reset-then-reuse-values --take-ownership" } else { "" };
    let named = namespace.map(|name| format!(" --namespace {name}")).unwrap_or_default();
    let mut lines = vec![
        format!("kubectl holdfast migrate{named} --values >local-path.yaml"),
        "# With no Holdfast yet, add your image to each helm command. Holdfast waits while the old one runs."
            .to_owned(),
        format!(
            "helm upgrade --install holdfast deploy/chart{reuse} -f local-path.yaml --set-json 'localPath.classes=[]'"
        ),
        "# Remove the old install. That deletes its ConfigMap and classes, and no PV, claim or data.".to_owned(),
    ];
    lines.extend(found.removal.iter().cloned());
    // Helm takes over no object that exists, and an uninstall leaves the classes that were made by hand.
    let names = Vec::from_iter(classes.iter().map(ResourceExt::name_any)).join(" ");
    lines.extend((!names.is_empty()).then(|| format!("kubectl delete storageclass --ignore-not-found {names}")));
    lines.extend([
        "# Holdfast's chart now owns the classes too. New claims wait until this is done.".to_owned(),
        "helm upgrade holdfast deploy/chart --reset-then-reuse-values -f local-path.yaml".to_owned(),
    ]);
    lines
}
