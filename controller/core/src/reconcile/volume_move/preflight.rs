//! What would go wrong with a move, found out while it can still be given up.

use std::collections::BTreeMap;

use holdfast_types::{RelativePath, VolumeName, rpc::NamedPath};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::group;
use crate::{
    model::{
        Cache, Move, Place, Stamp, Volume, VolumeAttributes,
        pv::{self, PvChange},
    },
    reconcile::{disk, placement::has_arrived},
    runtime::{ApiError, Ports, State, Write, gate},
};

/// Why a move that has not begun is not run. Backup tools make it again with its annotations, and GitOps tools without.
pub fn has_run_before(cache: &Cache, it: &Move) -> Option<String> {
    if !it.status.state().is_waiting() || it.spec.is_automatic() {
        return None;
    }
    let attrs = cache.claims.get(&it.spec.claim).and_then(|claim| cache.volume_of(claim)?.attrs());
    let has_run = it.stamp == Stamp::MadeAgain || attrs.is_some_and(|attrs| attrs.has_moved_by(&it.fingerprint()));
    (has_run && attrs.is_none_or(|attrs| !has_arrived(cache, attrs, &it.spec))).then(|| {
        "This VolumeMove was made again from an earlier one, for example by a restore, so it does not run. To move the \
         volume, create a VolumeMove with another name"
            .to_owned()
    })
}

/// Why the volume must stay where it is. It completes "because".
pub async fn objection(
    state: &State,
    ports: &impl Ports,
    it: &Move,
    name: &VolumeName,
) -> Result<Option<String>, ApiError> {
    let old = ports.live_object(name).await?;
    let volume = old.clone().and_then(Volume::digest);
    // The next step ends a move whose PV has changed.
    let (Some(old), Some((volume, attrs))) = (old, volume.as_ref().and_then(|it| Some((it, it.attrs()?)))) else {
        return Ok(None);
    };
    // A failover leaves the old directory as it is, so another PV loses nothing by it.
    if it.spec.failover.is_some() {
        return rehearse(ports, old).await;
    }
    let (report, others) = {
        let cache = state.cache();
        let twin = |(volume, attrs): (&Volume, &VolumeAttributes)| {
            cache
                .foreign_user(&attrs.place, &attrs.path())
                .or_else(|| cache.unrecorded_twin(volume, attrs))
                .map(|it| it.name.clone())
        };
        if let Some(other) = [(volume, attrs)].into_iter().chain(fellows(&cache, it)).find_map(twin) {
            return Ok(Some(gate::named_by(&other)));
        }
        let report = cache.reports.get(&attrs.place).filter(|it| it.sharing.contains(name)).cloned();
        (report, gate::others(&cache, (&attrs.place, &attrs.disk), Some(name), &[]))
    };
    if let Some(report) = report {
        let _or_the_seal_is_refused = disk::drop_superseded(state, ports, &attrs.place, &report).await;
    }
    let mut questions = vec![(attrs.place.clone(), (vec![attrs.directory.clone()], others))];
    questions.extend(questions_about_fellows(&state.cache(), it));
    for (place, (directories, others)) in questions {
        // If the agent cannot tell now, the gate keeps the old copy for such a PV.
        let findings = gate::examine(ports, &place, &directories, others, false).await;
        if let Some(finding) = findings.unwrap_or_default().into_iter().find(|it| !it.named_by.is_empty()) {
            return Ok(Some(gate::named_by(finding.named_by)));
        }
    }
    rehearse(ports, old).await
}

/// The other volumes of its group. One of them that must stay would part the pod's volumes, if this one went.
fn fellows<'a>(cache: &'a Cache, it: &'a Move) -> impl Iterator<Item = (&'a Volume, &'a VolumeAttributes)> {
    let moves = group::others(cache, it).filter(|other| other.status.phase.is_before_switch());
    moves.filter_map(|other| cache.bound_volume(cache.claims.get(&other.spec.claim)?))
}

/// For each place, their directories and the PVs that must not lead to those.
fn questions_about_fellows(cache: &Cache, it: &Move) -> BTreeMap<Place, (Vec<RelativePath>, Vec<NamedPath>)> {
    let mut questions = BTreeMap::new();
    for (volume, attrs) in fellows(cache, it) {
        let all = || (Vec::new(), gate::others(cache, (&attrs.place, &attrs.disk), None, &[]));
        let (directories, others) = questions.entry(attrs.place.clone()).or_insert_with(all);
        directories.push(attrs.directory.clone());
        others.retain(|other| other.volume != volume.name.as_str());
    }
    questions
}

async fn rehearse(ports: &impl Ports, old: PersistentVolume) -> Result<Option<String>, ApiError> {
    match ports.write(Write::RehearseReplacement(Box::new(pv::successor(old, &PvChange::default())))).await {
        Err(ApiError::Refused(why)) => Ok(Some(cannot_replace(&why))),
        outcome => outcome.map(|()| None),
    }
}

/// Completes "because".
pub fn cannot_replace(refusal: &str) -> String {
    format!(
        "a move deletes the PV and creates it again, and the API server refuses that. Exempt Holdfast's service \
         account from this rule: {refusal}"
    )
}
