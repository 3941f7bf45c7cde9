//! Why a claim or its pod waits. [`Facts`] is all that it knows.

mod bound;
mod facts;
mod finding;
mod snapshots;
mod standby;
#[cfg(test)]
mod tests;
mod unbound;

use holdfast_core::model::Claim;

use self::finding::{kubectl, no_controller};
pub use self::{
    facts::{Context, Facts, add_room},
    finding::Finding,
};
use crate::protection;

/// All that `explain` prints of one claim.
pub fn lines(facts: &Facts<'_>, claim: &Claim) -> Vec<String> {
    let mut lines = vec![headline(facts, claim)];
    lines.extend(
        facts
            .cache
            .bound_volume(claim)
            .into_iter()
            .flat_map(|(it, attrs)| protection::sentences(facts.cache, it, attrs)),
    );
    lines.extend(standby::summary(facts, claim));
    let findings = diagnose(facts, claim);
    lines.extend(findings.is_empty().then(|| "Nothing is waiting.".to_owned()));
    let in_namespace = format!(" -n {}", claim.key.namespace);
    for Finding { cause, commands } in findings {
        lines.extend([String::new(), format!("{}.", cause.trim_end_matches('.'))]);
        lines.extend(commands.iter().map(|command| {
            let is_own = command.contains(&in_namespace)
                && !command.contains("holdfast move")
                && !command.contains("holdfast failover");
            let remark = if facts.context.is_tenant && !is_own { "   # for an administrator" } else { "" };
            format!("    {command}{remark}")
        }));
    }
    lines
}

fn headline(facts: &Facts<'_>, claim: &Claim) -> String {
    let state = match (facts.cache.bound_volume(claim), &claim.volume) {
        (Some((_, attrs)), _) => format!("Bound to {} on node {}", attrs.path(), attrs.place.node),
        _ if claim.is_lost => "Lost".to_owned(),
        (None, Some(name)) => format!("tied to PV {name}"),
        (None, None) => "Pending".to_owned(),
    };
    format!("Claim {} is {state}.", claim.key)
}

/// The reasons, the most basic first. There are none if nothing waits.
pub fn diagnose(facts: &Facts<'_>, claim: &Claim) -> Vec<Finding> {
    match &claim.request {
        _ if claim.terminating => deletion(facts, claim),
        Some(request) => unbound::diagnose(facts, claim, request),
        None => bound::diagnose(facts, claim)
            .into_iter()
            .chain(standby::diagnose(facts, claim))
            .chain(snapshots::diagnose(facts, claim))
            .collect(),
    }
}

fn deletion(facts: &Facts<'_>, claim: &Claim) -> Vec<Finding> {
    let users = facts.cache.users(&claim.key).filter(|pod| pod.node.is_some()).map(|pod| {
        Finding::new(format!("It is being deleted, which waits until pod {} is gone", pod.key.name))
            .run([kubectl("delete pod", &pod.key)])
    });
    let clones =
        facts.cache.unbound_claims().filter(|it| claim.is_copied() && it.original().as_ref() == Some(&claim.key));
    let clones = clones.map(|clone| {
        Finding::new(format!("It is being deleted, which waits until its clone {} is made", clone.key.name))
            .run([kubectl("holdfast explain", &clone.key)])
    });
    let mut findings: Vec<_> = users
        .chain(clones)
        .chain(snapshots::diagnose(facts, claim))
        .chain(no_controller(facts).filter(|_| claim.is_copied()))
        .collect();
    if findings.is_empty() {
        let finding = Finding::new("It is being deleted. If this lasts, see which finalizers it has");
        findings.push(finding.run([kubectl("describe pvc", &claim.key)]));
    }
    findings
}
