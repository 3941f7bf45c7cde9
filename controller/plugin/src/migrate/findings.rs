//! The lines of the report.

mod settings;

use std::collections::BTreeMap;

use holdfast_core::{
    local_path::{self, Setup},
    model::{Cache, Change, Phase, ProvisionerStatus, Stage, Volume},
};
use holdfast_proto::text::size;
use k8s_openapi::api::storage::v1::StorageClass;

use super::discover::Found;

/// Has the cache stand as it would after the switch.
pub fn assume(cache: &mut Cache, found: &Found, setup: Option<&Setup>, classes: &[StorageClass]) {
    cache.apply(Change::Takeover(Some(Box::new(local_path::translate(&found.settings, setup, classes.iter())))));
}

fn theirs(cache: &Cache) -> impl Iterator<Item = &Volume> {
    cache.volumes.values().filter(|volume| {
        let provisioner = volume
            .foreign()
            .map(|it| &it.provisioner)
            .or_else(|| Some(&volume.attrs()?.local_path.as_ref()?.provisioner));
        provisioner.is_some_and(|name| cache.provisioner_status(name) != ProvisionerStatus::NotServed)
    })
}

/// Where the data is, or why that cannot be said.
fn location(cache: &Cache, volume: &Volume) -> Result<String, String> {
    match (volume.foreign(), volume.attrs()) {
        (Some(foreign), _) => {
            let (base, _) = cache.base_of_foreign(volume, foreign)?;
            let is_listed = cache.pools().any(|pool| pool.paths.contains(&base));
            let node = foreign.has_affinity.then(|| cache.node_of_foreign(volume, foreign)).transpose()?;
            Ok(format!(
                "{} on {}{}",
                foreign.path,
                node.map_or("every node".to_owned(), |it| format!("node {}", it.name)),
                if is_listed { "" } else { ", whose base path has left config.json" }
            ))
        }
        (None, attrs) => {
            Ok(attrs.map(|it| format!("{} on node {} (adopted)", it.path(), it.place.node)).unwrap_or_default())
        }
    }
}

fn title(volume: &Volume) -> String {
    format!("{} of {}", volume.name, volume.claim.as_ref().map_or("no claim".to_owned(), |key| format!("claim {key}")))
}

pub fn found(cache: &Cache, found: &Found, setup: Option<&Setup>) -> Vec<String> {
    let settings = &found.settings;
    let mut lines = vec![
        found.description.clone().unwrap_or_else(|| "No Deployment runs it any more".to_owned()),
        format!(
            "Provisioner {}, with ConfigMap {}/{}",
            settings.provisioners.join(", "),
            settings.namespace,
            settings.config_map
        ),
    ];
    for (stage, name) in [(Stage::Setup, "setup"), (Stage::Teardown, "teardown")] {
        lines.extend(setup.map(|setup| match setup.scripts.has(stage) {
            true => format!("A {name} of your own, which goes on running in helper pods"),
            false => format!("The stock {name}, which the agent does by itself"),
        }));
    }
    let classes = cache.classes.iter().filter(|(_, class)| !class.is_own());
    lines.extend(classes.map(|(name, _)| format!("StorageClass {name}")));
    lines.push(format!("{} PVs", theirs(cache).count()));
    lines
}

pub fn adoptable(cache: &Cache) -> Vec<String> {
    theirs(cache).filter_map(|it| Some(format!("{}: {}", title(it), location(cache, it).ok()?))).collect()
}

pub fn risks(cache: &Cache, found: &Found, setup: &Result<Setup, String>) -> Vec<String> {
    let mut lines = found.caveats.clone();
    lines.extend(settings::risks(cache, setup));
    let mut by_location: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for volume in theirs(cache) {
        let mut risk = |what: String| lines.push(format!("{}: {what}", title(volume)));
        let lost_node = volume.foreign().and_then(|it| cache.lost_node_of_foreign(volume, it));
        match (location(cache, volume), lost_node) {
            (Ok(location), _) => by_location.entry(location).or_default().push(volume.name.as_str()),
            (Err(_), Some(node)) if volume.is_due() => {
                risk(format!("it is Released and node {node} is gone, so the PV will be removed and nothing erased"));
                continue;
            }
            (Err(why), _) => {
                risk(format!("not adopted, because {why}"));
                continue;
            }
        }
        if volume.field_node.is_some() {
            risk("matchFields lets its pods start on any node, with an empty directory; run `kubectl holdfast repair` after the switch".into());
        }
        if volume.is_due() {
            risk(
                "it is Released with the policy Delete, so Holdfast will erase it; set it to Retain to keep the data"
                    .into(),
            );
        }
        let owner = volume.foreign().and_then(|it| cache.node_of_foreign(volume, it).ok());
        if volume.pin.as_ref().zip(owner).is_some_and(|(pin, node)| pin.value != node.name.as_str()) {
            risk("its node's name and label differ, so the old provisioner would leave its data behind; Holdfast does not".into());
        }
    }
    let unchecked = theirs(cache).filter(|it| it.makes_stand_in && it.phase == Phase::Bound).count();
    lines.extend((unchecked > 0).then(|| {
        format!(
            "PVs whose pods would start with an empty directory if the disk were missing, as they do today: {unchecked}. \
             `kubectl holdfast repair --require-directory` converts them after the switch"
        )
    }));
    let shared = by_location.into_iter().filter(|(_, names)| names.len() > 1);
    lines.extend(
        shared.map(|(location, names)| {
            format!("{} share {location}; it is erased only with the last", names.join(" and "))
        }),
    );
    lines
}

pub fn leaks(cache: &Cache) -> Vec<String> {
    let unused = theirs(cache).filter(|it| it.phase == Phase::Failed || (it.phase == Phase::Released && !it.deletes));
    let mut lines: Vec<_> =
        unused.map(|it| format!("{}: its claim is gone, and its data is kept", title(it))).collect();
    let bases = cache.takeover.iter().flat_map(|it| &it.pools).flat_map(|pool| &pool.paths);
    let surveys: Vec<_> =
        cache.surveys.iter().filter(|(place, _)| bases.clone().any(|base| *base == place.path)).collect();
    for (place, survey) in &surveys {
        for stray in
            survey.strays.iter().filter(|it| cache.foreign_user(place, &place.path.join(&it.directory)).is_none())
        {
            let path = place.path.join(&stray.directory);
            lines.push(format!("{path} on node {}: no PV names it there; at least {}", place.node, size(stray.bytes)));
        }
    }
    if surveys.is_empty() {
        lines.push("Only an agent sees the disks. Run this again after the first helm command, for directories that no PV names".into());
    }
    lines
}
