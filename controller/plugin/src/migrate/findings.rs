//! The lines of the report.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    local_path::{self, Setup},
    model::{Cache, Change, Phase, ProvisionerStatus, Stage, Volume},
    settings::{Parameters, PathPattern, PatternError, PatternInput},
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
            cache.base_of_foreign(foreign)?;
            let node = foreign.has_affinity.then(|| cache.node_of_foreign(volume, foreign)).transpose()?;
            Ok(format!(
                "{} on {}",
                foreign.path,
                node.map_or("every node".to_owned(), |it| format!("node {}", it.name))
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
    match setup {
        Ok(setup) => lines.extend(setup.ignored().iter().map(|key| format!("In config.json, {key} has no effect"))),
        Err(problem) => lines.push(format!("The ConfigMap would be refused: {problem}")),
    }
    for (name, class) in cache.classes.iter().filter(|(_, class)| !class.is_own()) {
        let problem = class.parameters.as_ref().map_err(ToString::to_string).and_then(try_pattern).err();
        lines.extend(problem.map(|problem| format!("StorageClass {name}: {problem}")));
        let key = class.parameters.as_ref().ok().filter(|it| !it.is_shared()).map(|it| &it.node_affinity_key);
        let flaw =
            key.and_then(|key| cache.nodes.values().find_map(|node| Some((node, cache.pin_to(node, key).err()?))));
        lines.extend(flaw.map(|(node, flaw)| format!("StorageClass {name}: node {} {flaw}", node.name)));
    }
    let bases: BTreeSet<_> = cache.takeover.iter().flat_map(|it| &it.pools).flat_map(|pool| &pool.paths).collect();
    for (outer, inner) in bases.iter().flat_map(|outer| bases.iter().map(move |inner| (outer, inner))) {
        let is_nested = outer.directory_of(&inner.to_string()).is_some();
        lines.extend(is_nested.then(|| {
            format!("Base path {inner} lies in {outer}. On a node that has both, Holdfast refuses the inner one")
        }));
    }
    if setup.as_ref().is_ok_and(|it| it.scripts.has(Stage::Setup) || it.scripts.has(Stage::Teardown)) {
        lines.push("Your scripts will run under a new service account; if their image is private, put imagePullSecrets into helperPod.yaml".to_owned());
    }
    let mut by_location: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for volume in theirs(cache) {
        let mut risk = |what: String| lines.push(format!("{}: {what}", title(volume)));
        match location(cache, volume) {
            Ok(location) => by_location.entry(location).or_default().push(volume.name.as_str()),
            Err(why) => risk(format!("not adopted, because {why}")),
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
    let shared = by_location.into_iter().filter(|(_, names)| names.len() > 1);
    lines.extend(
        shared.map(|(location, names)| {
            format!("{} share {location}; it is erased only with the last", names.join(" and "))
        }),
    );
    lines
}

/// Renders a class's pattern for a claim that has no labels. One that needs some cannot be judged.
fn try_pattern(parameters: &Parameters) -> Result<(), String> {
    let none = &BTreeMap::new();
    let input = PatternInput {
        pv_name: "pvc-1",
        namespace: "namespace",
        name: "claim",
        uid: "1",
        labels: none,
        annotations: none,
    };
    match (parameters.path_pattern.render(&input), &parameters.path_pattern) {
        (Err(PatternError::Unsafe(_)), PathPattern::LocalPathVolume { anywhere: true, .. }) | (Ok(_), _) => Ok(()),
        (Err(error), _) => Err(format!("its pathPattern {error}")),
    }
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
