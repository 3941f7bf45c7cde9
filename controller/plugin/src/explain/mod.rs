//! `explain`: why a claim or its pod waits. [`diagnose`] is pure, and [`Facts`] is all that it knows.

mod bound;
mod facts;
mod finding;
mod snapshots;
mod standby;
#[cfg(test)]
mod tests;
mod unbound;
mod warnings;

use holdfast_core::model::{Claim, ObjectKey};
use kube::Client;

use self::finding::{kubectl, no_controller};
use crate::{PluginError, console::say};

pub use self::facts::Facts;
pub use self::finding::Finding;

pub async fn run(client: &Client, key: &ObjectKey) -> Result<(), PluginError> {
    let claim = crate::api::claim_named(client, key).await?;
    let facts = Facts::read(client, &key.namespace).await?;
    let claim = facts.cache.claims.get(key).unwrap_or(&claim);
    say(headline(&facts, claim));
    standby::summary(&facts, claim).into_iter().for_each(say);
    let findings = diagnose(&facts, claim);
    if findings.is_empty() {
        say("Nothing is waiting.");
    }
    for Finding { cause, commands } in findings {
        say("");
        say(format!("{}.", cause.trim_end_matches('.')));
        commands.iter().for_each(|command| say(format!("    {command}")));
    }
    Ok(())
}

fn headline(facts: &Facts, claim: &Claim) -> String {
    let state = match (facts.cache.bound_volume(claim), &claim.volume) {
        (Some((_, attrs)), _) => format!("Bound to {} on node {}", attrs.path(), attrs.place.node),
        _ if claim.is_lost => "Lost".to_owned(),
        (None, Some(name)) => format!("tied to PV {name}"),
        (None, None) => "Pending".to_owned(),
    };
    format!("Claim {} is {state}.", claim.key)
}

/// The reasons, the most basic first. There are none if nothing waits.
pub fn diagnose(facts: &Facts, claim: &Claim) -> Vec<Finding> {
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

fn deletion(facts: &Facts, claim: &Claim) -> Vec<Finding> {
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
