//! Why a claim has no volume.

use std::{collections::BTreeSet, time::Duration};

use holdfast_core::{
    keys,
    model::{Claim, Class, Request, Source},
    reconcile::preview::{Refusal, claim_event, prospects, validate},
    settings::Parameters,
};
use holdfast_types::{NodeName, text::quoted};
use tokio::time::Instant;

use super::{
    Facts, bound,
    finding::{Finding, kubectl, no_controller},
};
use crate::words::look_at;

/// Long enough for the controller to speak of any wait, and too short for it to give up on a node.
const A_WHILE: Duration = Duration::from_secs(30);

/// What only an agent can tell, such as that a pod's claims do not fit together.
const REFUSED_BY_AGENT: &str = "cannot take the volume";

pub fn diagnose(facts: &Facts<'_>, claim: &Claim, request: &Request) -> Vec<Finding> {
    let Some(class) = facts.cache.classes.get(&request.class) else { return vec![no_class(facts, claim, request)] };
    let mut findings = Vec::from_iter(no_controller(facts));
    findings.extend(obstacle(facts, claim, request, class));
    if findings.is_empty() {
        findings = progress(facts, claim, request, class);
    }
    findings
}

fn no_class(facts: &Facts<'_>, claim: &Claim, request: &Request) -> Finding {
    let own: Vec<_> = facts.cache.classes.iter().filter(|(_, it)| it.parameters.is_ok()).map(|it| &**it.0).collect();
    let choice = match own.is_empty() {
        true => "Holdfast has no usable class".to_owned(),
        false => format!("Holdfast's classes are: {}", own.join(", ")),
    };
    let likeliest = own.iter().min_by_key(|name| match request.class.as_str() {
        "" => usize::from(**name != "holdfast"),
        written => strsim::levenshtein(name, written),
    });
    let with_class = |name| format!(".spec.storageClassName = \"{name}\"");
    match facts.context.provisioners.get(&request.class) {
        Some(provisioner) => Finding::new(format!(
            "Its StorageClass {} belongs to the provisioner {}, not to Holdfast. See whether that runs, or create the \
             claim again with another class. {choice}",
            request.class,
            quoted(provisioner)
        ))
        .run([kubectl("describe pvc", &claim.key)]),
        None if !request.class.is_empty() => Finding::new(format!(
            "There is no StorageClass {}. Create it, or create the claim again with another. {choice}",
            quoted(&request.class)
        ))
        .run(likeliest.map(|name| recreate(claim, &with_class(name)))),
        None if facts.context.classless.contains(&claim.key) => {
            let patch = |name| {
                format!(r#"{} -p '{{"spec":{{"storageClassName":"{name}"}}}}'"#, kubectl("patch pvc", &claim.key))
            };
            Finding::new(format!("It names no StorageClass, and the cluster has no default. Give it one. {choice}"))
                .run(likeliest.map(patch))
        }
        None => Finding::new(format!(
            "Its storageClassName is empty, so it waits for a PV that someone makes by hand. For a new volume, create \
             the claim again with a class. {choice}"
        ))
        .run(likeliest.map(|name| recreate(claim, &with_class(name)))),
    }
}

/// A claim's spec cannot be edited. One that has no volume loses nothing by being replaced.
fn recreate(claim: &Claim, edit: &str) -> String {
    format!("{} -o json | jq '{edit}' | kubectl replace --force -f -", kubectl("get pvc", &claim.key))
}

/// What no wait will mend.
fn obstacle(facts: &Facts<'_>, claim: &Claim, request: &Request, class: &Class) -> Option<Finding> {
    let cache = facts.cache;
    if let Some(Source::Populator(kind)) = &request.source {
        let cause =
            format!("It is left to the volume populator for kind {}; if none is installed, install it", quoted(kind));
        return Some(Finding::new(cause));
    }
    let servable = match validate(cache, claim, request, claim.own_volume()?) {
        Ok(servable) => servable,
        Err(refusal) => return Some(refused(claim, request, &refusal)),
    };
    if servable.parameters.is_shared() {
        return None;
    }
    if !class.waits_for_consumer && request.selected_node.is_none() {
        return Some(refused(claim, request, &Refusal::Immediate(request.class.clone())));
    }
    if let Some(finding) = unknown_pool(facts, request, servable.parameters).filter(|_| class.is_own()) {
        return Some(finding);
    }
    // Without a controller the figures are old, and for a chosen node the agent has the last word.
    let why = prospects(cache, &servable, usize::MAX, Instant::now())
        .err()
        .filter(|_| facts.context.has_leader && request.selected_node.is_none())?;
    let agents = cache.agents.is_empty().then(|| look_at(&facts.context.own_namespace, "agent", None));
    Some(Finding::new(why).run(agents).run(["kubectl holdfast disks".to_owned()]))
}

fn refused(claim: &Claim, request: &Request, refusal: &Refusal) -> Finding {
    let class = &request.class;
    let commands = match refusal {
        Refusal::Parameters(..) | Refusal::Pattern(..) | Refusal::HostPathOptions(_) | Refusal::HostPathBlock(_) => {
            vec![
                format!("kubectl get storageclass {class} -o yaml > {class}.yaml"),
                format!("${{EDITOR:-vi}} {class}.yaml && kubectl replace --force -f {class}.yaml"),
            ]
        }
        Refusal::Immediate(_) => vec![format!(
            "kubectl get storageclass {class} -o json | jq '.volumeBindingMode = \"WaitForFirstConsumer\"' | kubectl \
             replace --force -f -"
        )],
        Refusal::AccessMode(_) => vec![recreate(claim, r#".spec.accessModes = ["ReadWriteOnce"]"#)],
        Refusal::Selector => vec![recreate(claim, "del(.spec.selector)")],
        Refusal::AttributesClass(_) => vec![recreate(claim, "del(.spec.volumeAttributesClassName)")],
        Refusal::Source(_) => vec![recreate(claim, "del(.spec.dataSource, .spec.dataSourceRef)")],
        Refusal::Clone(..) => Vec::from_iter(claim.original().map(|original| kubectl("get pvc", &original))),
        _ => vec![kubectl("describe pvc", &claim.key)],
    };
    Finding::new(refusal).run(commands)
}

fn unknown_pool(facts: &Facts<'_>, request: &Request, parameters: &Parameters) -> Option<Finding> {
    let cause = match &facts.cache.config {
        None => format!("ConfigMap {} is missing or has never been valid", keys::CONFIG_MAP),
        Some(config) => {
            let pools: BTreeSet<_> = config.pools.iter().map(|pool| pool.name.as_str()).collect();
            if pools.contains(parameters.pool.as_str()) {
                return None;
            }
            format!(
                "StorageClass {} names the pool {}, which the config does not have. Add it, or create the class again \
                 with one of: {}",
                request.class,
                quoted(&parameters.pool),
                Vec::from_iter(pools).join(", ")
            )
        }
    };
    Some(Finding::new(cause).run([facts.context.edit_config.clone()]))
}

/// How far a claim that can be served has come.
fn progress(facts: &Facts<'_>, claim: &Claim, request: &Request, class: &Class) -> Vec<Finding> {
    let cache = facts.cache;
    let warning = facts.context.warnings.get(&claim.version.uid);
    if class.waits_for_consumer && request.selected_node.is_none() {
        let pods: Vec<_> = cache.users(&claim.key).filter(|pod| pod.is_live()).collect();
        let no_pod = pods.is_empty().then(|| {
            Finding::new(format!(
                "No pod uses it yet. Class {} has WaitForFirstConsumer: the volume is made on the node that the first \
                 pod is scheduled to. Start a pod that mounts the claim, or choose the node yourself",
                request.class
            ))
            .run([format!("{} {}=NODE", kubectl("annotate pvc", &claim.key), keys::SELECTED_NODE)])
        });
        // The rules have found a node with room, so all else that was said against the claim has passed.
        let earlier = warning.filter(|message| !pods.is_empty() && message.contains(REFUSED_BY_AGENT));
        let earlier = earlier.map(|message| Finding::new(format!("Its latest warning was: {message}")));
        let pods = pods.into_iter().map(|pod| bound::waiting_pod(facts, claim, pod));
        return no_pod.into_iter().chain(pods).chain(earlier).collect();
    }
    let node = request.selected_node.as_ref().and_then(|name| name.parse::<NodeName>().ok());
    let look =
        node.as_ref().filter(|node| cache.nodes.contains_key(*node)).map(|node| match cache.agents.contains(node) {
            true => format!("kubectl holdfast disks --node {node} -o wide"),
            false => look_at(&facts.context.own_namespace, "agent", Some(node)),
        });
    let is_of_this_attempt = |message: &&String| {
        let names = |node: &NodeName| message.split([' ', '"', ':', ',']).any(|word| word == node.as_str());
        let is_from_node = message.contains(REFUSED_BY_AGENT)
            || ["Cannot make", "Helper pod"].iter().any(|it| message.starts_with(it));
        let is_here = node.as_ref().is_none_or(names) && !message.contains("handed back");
        is_from_node && is_here
    };
    let told = claim_event(cache, claim, A_WHILE).map(|it| it.message).or(warning.filter(is_of_this_attempt).cloned());
    let place = node.map_or("a shared path".to_owned(), |node| format!("node {node}"));
    vec![match (told, claim.original()) {
        (Some(message), _) => Finding::new(message).run(look),
        (None, Some(original)) => Finding::new(format!("It is being cloned from claim {} onto {place}", original.name))
            .run([format!("{} --watch", kubectl("get pvc", &claim.key))]),
        (None, None) => Finding::new(format!("Its volume is being made on {place}. If this lasts, see its Events"))
            .run([kubectl("describe pvc", &claim.key)]),
    }]
}
