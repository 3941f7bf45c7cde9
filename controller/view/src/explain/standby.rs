//! How old a claim's standby is, and why it is behind or does not take over.

use holdfast_core::{
    model::{Claim, Fellow},
    reconcile::failover::{assess, is_lost},
    settings::duration_text,
};

use super::{
    Facts,
    finding::{Finding, kubectl},
};
use crate::words::age;

fn with_standby<'a>(facts: &Facts<'a>, claim: &'a Claim) -> Option<Fellow<'a>> {
    facts.cache.fellow(claim).filter(|it| it.attrs.policy.has_standby() || !it.attrs.standbys.is_empty())
}

pub fn summary(facts: &Facts<'_>, claim: &Claim) -> Option<String> {
    let Fellow { volume, attrs, .. } = with_standby(facts, claim)?;
    let every = duration_text(attrs.policy.standby_every);
    Some(match (facts.cache.own_generation(volume), attrs.standbys.first()) {
        (Some(it), _) => format!(
            "Its standby on node {} is of {}, {} ago, and is due every {every}.",
            it.standby.node,
            it.instant(),
            age(it.seconds())
        ),
        (None, Some(named)) => format!("Its standby on node {} is not whole yet, or is out of reach.", named.node),
        (None, None) => "It has no standby yet.".to_owned(),
    })
}

pub fn diagnose(facts: &Facts<'_>, claim: &Claim) -> Option<Finding> {
    let (cache, own) = (facts.cache, with_standby(facts, claim)?);
    let (group, told) = (cache.standby_group(own), facts.context.standby_warnings.get(&claim.version.uid));
    if cache.move_holding(&own.volume.name).is_some() {
        return None;
    } else if is_lost(cache, own.volume, own.attrs) {
        return Some(match assess(cache, &group) {
            Ok(_) => {
                Finding::new(told.map_or("Its standby can take the place of the lost volume", |(_, message)| message))
                    .run([format!("{}   # loses what was written since", kubectl("holdfast failover", &claim.key))])
            }
            Err(why) => Finding::new(format!("It cannot fail over, because {why}")),
        });
    }
    // A Warning has passed once the standby holds a later instant.
    let newest = cache.own_generation(own.volume).map(|it| it.seconds());
    let (_, message) = told.filter(|(told_at, _)| newest.is_none_or(|at| at < *told_at))?;
    Some(Finding::new(message).run([kubectl("describe pvc", &claim.key)]))
}
