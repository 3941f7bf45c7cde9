//! What would work otherwise after the switch, because of the ConfigMap, the classes or the base paths.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::{
    local_path::Setup,
    model::{Cache, Class, takeover::TAKES_ANY_DIRECTORY},
    reconcile::preview::validate,
    settings::{Parameters, PathPattern, PatternError, PatternInput},
};
use holdfast_proto::text::quoted;

const VOLUME: &str = "pvc-00000000";

const IF_HIDDEN: &str = "New hostPath volumes work as today: not with subPath, and with an empty directory if the disk is \
                         missing. To mend both, bind the path into the kubelet's container";

pub fn risks(cache: &Cache, setup: &Result<Setup, String>) -> Vec<String> {
    let mut lines = match setup {
        Ok(setup) => of_config_map(cache, setup),
        Err(problem) => vec![format!("The ConfigMap would be refused: {problem}")],
    };
    for (name, class) in cache.classes.iter().filter(|(_, class)| !class.is_own()) {
        lines.extend(of_class(cache, class).into_iter().map(|risk| format!("StorageClass {name}: {risk}")));
    }
    lines.extend(of_paths(cache));
    lines.extend(of_waiting_claims(cache));
    lines
}

fn of_config_map(cache: &Cache, setup: &Setup) -> Vec<String> {
    let flaws = setup.flaws().into_iter().map(|flaw| format!("This part of the ConfigMap would not be used: {flaw}"));
    let ignored = setup.ignored().iter().map(|key| format!("In config.json, {key} has no effect"));
    let strangers = setup.named_nodes().filter(|name| cache.nodes.keys().all(|node| node.as_str() != *name));
    let strangers = strangers.map(|name| {
        format!("No Node is named {}, so its entry in nodePathMap has no effect, now or later", quoted(name))
    });
    flaws.chain(ignored).chain(strangers).collect()
}

fn of_class(cache: &Cache, class: &Class) -> Vec<String> {
    let parameters = match &class.parameters {
        Ok(parameters) => parameters,
        Err(error) => return vec![error.to_string()],
    };
    let of_nodes = if parameters.is_shared() {
        let (made_on, fix) = match class.waits_for_consumer {
            true => ("its first pod's node", "keep a claim's pods together"),
            false => ("any node", "give the class volumeBindingMode WaitForFirstConsumer"),
        };
        Some(format!(
            "if its sharedFileSystemPath is a plain folder on each node, a new volume is made on {made_on}. A pod on \
             another node then does not start, where it had an empty directory; {fix}. If the folder is a mount on one \
             node, it must be one on all"
        ))
    } else {
        let key = &parameters.node_affinity_key;
        cache.nodes.values().find_map(|node| Some(format!("node {} {}", node.name, cache.pin_to(node, key).err()?)))
    };
    of_pattern(parameters).into_iter().chain(of_nodes).collect()
}

/// Tries a class's pattern for a claim that has no labels.
fn of_pattern(parameters: &Parameters) -> Option<String> {
    let (none, pattern) = (&BTreeMap::new(), &parameters.path_pattern);
    let input = PatternInput {
        pv_name: VOLUME,
        namespace: "namespace",
        name: "claim",
        uid: VOLUME,
        labels: none,
        annotations: none,
    };
    let is_unique = match (pattern.render(&input), pattern) {
        (Ok(directory), _) => directory.as_str().contains(VOLUME),
        // It needs a label or an annotation.
        (Err(PatternError::Unsafe(_)), PathPattern::LocalPathVolume { anywhere: true, .. }) => false,
        (Err(error), _) => return Some(format!("its pathPattern {error}")),
    };
    let is_trusted = parameters.local_path.as_ref().is_some_and(|it| it.takes_any_directory);
    (!is_unique && !is_trusted && !pattern.keeps_to_namespace(&input)).then(|| {
        format!(
            "a claim can steer its pathPattern to another namespace's directory, so it is refused one that was filled \
             by hand, or is retained for another namespace. To allow the former, annotate the class with \
             {TAKES_ANY_DIRECTORY}=true"
        )
    })
}

fn of_paths(cache: &Cache) -> Vec<String> {
    let bases: BTreeSet<_> = cache.takeover.iter().flat_map(|it| &it.pools).flat_map(|pool| &pool.paths).collect();
    let own = cache.config.iter().flat_map(|config| &config.pools).flat_map(|pool| &pool.paths);
    let mut lines = Vec::from_iter(own.filter_map(|path| {
        let base = bases.iter().find(|base| base.directory_of(path.as_str()).is_some())?;
        Some(format!("Holdfast's own pool path {path} lies in the base path {base}, and would be refused; move it"))
    }));
    let surveys: Vec<_> = cache.surveys.iter().filter(|(place, _)| bases.contains(&place.path)).collect();
    for (place, survey) in &surveys {
        lines.extend((!survey.volatile_type.is_empty()).then(|| {
            format!(
                "{place} is on {}. After a restart has emptied it, the pod of a new volume waits until you delete its \
                 claim, where it had an empty directory",
                survey.volatile_type
            )
        }));
        lines.extend(survey.hidden_from_kubelet.then(|| format!("The kubelet cannot see {place}. {IF_HIDDEN}")));
        lines.extend(survey.refusal.as_ref().map(|why| format!("{place} would take no new volume: {why}")));
    }
    if surveys.is_empty() {
        lines.extend([
            "Run this again after the first helm command, to see whether either of the next two applies".to_owned(),
            "A base path may be a tmpfs. After a restart, the pod of a new volume waits until you delete its claim"
                .to_owned(),
            format!("The kubelet may run in a container that lacks a base path. {IF_HIDDEN}"),
        ]);
    }
    lines
}

/// Only what is the claim's own fault, since its class has been judged already.
fn of_waiting_claims(cache: &Cache) -> impl Iterator<Item = String> {
    cache.unbound_claims().filter_map(|claim| {
        let request = claim.request.as_deref()?;
        cache.classes.get(&request.class).filter(|class| !class.is_own() && class.parameters.is_ok())?;
        let refusal = validate(cache, claim, request, claim.own_volume()?).err()?;
        Some(format!("Claim {} would be refused: {refusal}", claim.key))
    })
}
