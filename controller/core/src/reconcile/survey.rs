//! Publishes a pool path's figures, so that the plugin needs nothing but the API.

use std::time::Duration;

use holdfast_types::{
    RelativePath,
    eligibility::Room,
    rpc::{self, call::Request, reply::Outcome},
};
use tokio::time::Instant;

use super::node_capacity::room_at;
use crate::{
    model::{Cache, Place, Report, Standby, Stray, Survey, Volume, figure},
    runtime::{CallError, Error, Next, Ports, State, Write, gate},
    settings::Pool,
};

/// After a write or a search, so that a burst of claims costs few.
const PAUSE: Duration = Duration::from_secs(2);
const LOOK_FOR_ID_EVERY: Duration = Duration::from_millis(50);
/// The instants of standbys go on all the time, and are published about this often.
const STANDBYS_EVERY: Duration = Duration::from_secs(10);
/// A restart of either end writes nothing.
const AGENT_IS_AWAY: Duration = Duration::from_secs(20);
/// No call makes a stray, so they are looked for. A PV that nothing pins can get one at any time.
const SEARCH_EVERY: Duration = Duration::from_secs(60);
const SEARCH_EVERY_WHILE_UNPINNED: Duration = Duration::from_secs(5);
/// Keeps the object below the API server's size limit.
const MAX_LISTED: usize = 8000;
const MAX_STRAYS: usize = 1000;
const MAX_MISSING: usize = 1000;

pub async fn reconcile(state: &State, ports: &impl Ports, place: &Place, waited: Duration) -> Result<Next, Error> {
    let (mut new, mut next, search) = {
        let cache = state.cache();
        let (survey, next) = decide(&cache, place, waited);
        let search = survey.as_ref().filter(|it| it.current && it.fault.is_none()).and_then(|_| search(&cache, place));
        (survey, next, search)
    };
    let mut is_costly = false;
    if let (Some(survey), Some((call, again))) = (&mut new, search) {
        // Read before the search too, since a PV may be adopted meanwhile.
        let (sought, mut taken) = (call.sought.clone(), spoken_for(&state.cache(), place));
        let Outcome::Strays(found) = ports.call(&place.node, Request::FindStrays(call)).await? else {
            return Err(CallError::Nonsense.into());
        };
        survey.strays = found.strays.into_iter().take(MAX_STRAYS).filter_map(Stray::checked).collect();
        taken.extend(spoken_for(&state.cache(), place));
        survey.strays.retain(|stray| !taken.iter().any(|it| it.overlaps(&stray.directory)));
        drop_false_strays(state, ports, place, &sought, survey).await?;
        (next, is_costly) = (next.or_sooner(Some(again)), true);
    }
    let is_due = match (&new, state.cache().surveys.get(place)) {
        (Some(new), Some(old)) if new.is_near(old) => false,
        (Some(new), Some(old)) if is_fresh(old, ports.now()) && new.with_standbys_as_in(old).is_near(old) => {
            next = next.or_sooner(Some(PAUSE));
            false
        }
        (Some(_), Some(_)) => true,
        (new, old) => new.is_some() != old.is_some(),
    };
    let is_blank = new.as_ref().is_some_and(|it| it.disk_id.is_none());
    if is_due {
        ports.write(Write::Survey(place.clone(), new.map(Box::new))).await?;
    }
    if is_due || is_costly {
        pause(state, place, is_blank).await;
    }
    Ok(next)
}

/// A blank path gets its disk ID with its first volume, which the plugin takes for lost until that is published.
async fn pause(state: &State, place: &Place, was_blank: bool) {
    let end = Instant::now() + PAUSE;
    while was_blank && Instant::now() < end {
        if state.cache().reports.get(place).is_some_and(|it| it.disk.is_some()) {
            return;
        }
        tokio::time::sleep(LOOK_FOR_ID_EVERY).await;
    }
    tokio::time::sleep_until(end).await;
}

/// Whether it shows a standby whose instant is recent, and so was written a moment ago.
fn is_fresh(survey: &Survey, now: i64) -> bool {
    let instants = survey.standbys.values().filter_map(|it| it.whole);
    instants.map(|it| it.seconds()).any(|at| now.abs_diff(at) < STANDBYS_EVERY.as_secs())
}

fn decide(cache: &Cache, place: &Place, waited: Duration) -> (Option<Survey>, Next) {
    let (old, report) = (cache.surveys.get(place), cache.reports.get(place));
    let is_reading = cache.config.as_ref().is_none_or(|config| config.local_path.is_some() && cache.takeover.is_none());
    if !cache.nodes.contains_key(&place.node) || !(cache.cares_about(place) || is_reading) {
        return (None, Next::Never);
    }
    let away_for = cache.detached_at.get(&place.node).map_or(waited, |since| Instant::now() - *since);
    match report {
        Some(report) => (Some(of_report(cache, place, report)), Next::Never),
        None if away_for < AGENT_IS_AWAY => (old.cloned(), Next::After(AGENT_IS_AWAY - away_for)),
        None => (old.map(|old| Survey { current: false, ..old.clone() }), Next::Never),
    }
}

fn of_report(cache: &Cache, place: &Place, report: &Report) -> Survey {
    let (pool, space) = (cache.pool_at(place), report.space.unwrap_or_default());
    let refusal = pool.and_then(|pool| room_at(cache, place, pool, rpc::Limit::None, Instant::now()).err());
    let room = Room::new(&pool.map_or(Pool::DEFAULT_RULES, |pool| pool.rules), space);
    let confirmed =
        |it: &Standby| Standby { whole: it.whole.map(|taken| cache.confirmed(&it.volume, taken)), ..it.clone() };
    Survey {
        pool: pool.map(|pool| pool.name.clone()).unwrap_or_default(),
        current: true,
        disk_id: report.disk.clone(),
        mount_point: report.mount_point.clone(),
        volatile_type: report.volatile_type.clone(),
        hidden_from_kubelet: report.hidden_from_kubelet,
        fault: report.fault.clone(),
        refusal,
        cannot_pause: report.cannot_pause.clone(),
        size: figure(space.total),
        free: figure(space.free),
        reserved: figure(space.free - room.unheld()),
        usage: report.usage.iter().take(MAX_LISTED).map(|(name, usage)| (name.clone(), *usage)).collect(),
        missing: report.missing.iter().take(MAX_MISSING).cloned().collect(),
        volume_faults: report.volume_faults.iter().take(100).map(|(name, why)| (name.clone(), why.clone())).collect(),
        strays: Vec::new(),
        standbys: report.standbys.iter().map(|(id, it)| (id.clone(), confirmed(it))).collect(),
    }
}

/// The search for strays, in another provisioner's base path, and how often it is made.
fn search(cache: &Cache, place: &Place) -> Option<(rpc::FindStrays, Duration)> {
    let is_base = cache.takeover.iter().flat_map(|it| &it.pools).any(|pool| pool.paths.contains(&place.path));
    let paths = is_base.then(|| cache.unpinned_volumes().chain(cache.foreign_volumes()))?.filter_map(Volume::path);
    let sought = cache.nested_in(place).into_iter().chain(paths.filter_map(|path| place.path.directory_of(&path)));
    let sought = sought.map(|it| it.to_string()).take(MAX_LISTED);
    let again = if cache.unpinned_volumes().next().is_some() { SEARCH_EVERY_WHILE_UNPINNED } else { SEARCH_EVERY };
    Some((rpc::FindStrays { pool_path: place.path.to_string(), sought: sought.collect() }, again))
}

/// The directories that are no strays, whatever they hold: other pool paths, and those of pinned PVs that have no
/// record yet. Nothing shows whether such a PV's node has this very folder, as nodes do under k3d or on NFS.
fn spoken_for(cache: &Cache, place: &Place) -> Vec<RelativePath> {
    let paths = cache.foreign_volumes().filter(|it| it.pin.is_some()).filter_map(Volume::path);
    paths.filter_map(|path| place.path.directory_of(&path)).chain(cache.nested_in(place)).collect()
}

/// Leaves out the directories that a PV reaches under another name, and the folders that a pathPattern has left empty.
async fn drop_false_strays(
    state: &State,
    ports: &impl Ports,
    place: &Place,
    sought: &[String],
    survey: &mut Survey,
) -> Result<(), CallError> {
    if survey.strays.is_empty() {
        return Ok(());
    }
    let disk = survey.disk_id.clone().unwrap_or_else(|| holdfast_types::DiskId::from_bits(0));
    let others = gate::others(&state.cache(), (place, &disk), None, &[]);
    let mut findings =
        match gate::examine(ports, place, survey.strays.iter().map(|it| &it.directory), others, false).await {
            Err(CallError::Outdated) => return Ok(()),
            findings => findings?.into_iter(),
        };
    survey.strays.retain(|stray| {
        let (found, leaf) = (findings.next().unwrap_or_default(), stray.directory.split().1);
        let is_leaked = found.named_by.is_empty() && (found.has_files || leaf.starts_with("pvc-"));
        // `repair` needs to know what each node has of a PV that is not pinned.
        is_leaked || sought.iter().any(|it| it.parse().is_ok_and(|it| stray.directory.overlaps(&it)))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Change, testing::cluster::*};

    #[tokio::test(start_paused = true)]
    async fn the_id_that_a_blank_path_gets_does_not_wait_for_the_end_of_a_pause() {
        for (was_blank, expected) in [(true, LOOK_FOR_ID_EVERY), (false, PAUSE)] {
            let (state, start, known) = (State::default(), Instant::now(), cache());
            state.observe(Change::Node(place().node, known.nodes.get(&place().node).cloned()));
            state.observe(Change::Attached(place().node, start));
            let report = known.reports.get(&place()).cloned();
            let first_volume = async {
                tokio::time::sleep(LOOK_FOR_ID_EVERY / 2).await;
                state.observe(Change::Report(place(), report.map(Into::into)));
            };
            let place = place();
            tokio::join!(pause(&state, &place, was_blank), first_volume);
            assert_eq!(start.elapsed(), expected);
        }
    }
}
