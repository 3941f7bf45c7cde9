//! Which Warnings may still hold. An Event stays for an hour after its cause has passed.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::model::Cache;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};

use crate::install::CONTROLLER;

/// The controller repeats a Warning that holds well within this many seconds.
const REPEATED_WITHIN: i64 = 15 * 60;

/// The latest of each object, by its UID.
pub fn standing(cache: &Cache, mut events: Vec<Event>, now: Timestamp) -> BTreeMap<String, String> {
    // Times are in whole seconds.
    events.sort_by_key(|it| (time(it), it.metadata.resource_version.as_ref().and_then(|it| it.parse::<u64>().ok())));
    let scheduled: BTreeSet<_> = cache.pods.values().filter(|pod| pod.node.is_some()).map(|pod| &pod.uid).collect();
    let (mut warnings, mut moved_on) = (BTreeMap::new(), BTreeSet::new());
    for event in events.iter().rev() {
        let Some((uid, message)) = event.involved_object.uid.as_ref().zip(event.message.as_ref()) else { continue };
        let (reason, reporter) = (event.reason.as_deref().unwrap_or_default(), reporter(event));
        if event.type_.as_deref() != Some("Warning") {
            // The kubelet says these between its tries at an image.
            moved_on.extend((!["BackOff", "Pulling"].contains(&reason)).then_some((uid, reporter)));
            continue;
        }
        let has_passed = match reason {
            "FailedScheduling" => scheduled.contains(uid),
            // The rules tell these for as long as they hold.
            "VolumeStranded" | "VolumeMovedAway" | "WaitingForAgent" | "UnknownKey" => true,
            "FollowWaiting" => scheduled.contains(uid) || !message.contains("refuses"),
            _ => reporter == CONTROLLER && time(event).is_none_or(|at| now.as_second() - at > REPEATED_WITHIN),
        };
        if !has_passed && !moved_on.contains(&(uid, reporter)) {
            warnings.entry(uid.clone()).or_insert_with(|| message.clone());
        }
    }
    warnings
}

/// The latest of each claim about its standby or its failover, with its time.
pub fn of_standbys(events: &[Event], now: Timestamp) -> BTreeMap<String, (i64, String)> {
    let told = |event: &Event| {
        event.reason.as_deref().filter(|it| ["StandbyBehind", "FailoverWaiting"].contains(it))?;
        let at = time(event).filter(|at| now.as_second() - at <= REPEATED_WITHIN)?;
        Some((at, event.involved_object.uid.clone()?, event.message.clone()?))
    };
    let told: BTreeSet<_> = events.iter().filter_map(told).collect();
    told.into_iter().map(|(at, uid, message)| (uid, (at, message))).collect()
}

fn time(event: &Event) -> Option<i64> {
    let in_series = event.series.as_ref().and_then(|it| it.last_observed_time.as_ref());
    let precise = in_series.or(event.event_time.as_ref()).map(|time| time.0);
    event.last_timestamp.as_ref().map(|time| time.0).or(precise).map(Timestamp::as_second)
}

fn reporter(event: &Event) -> &str {
    let source = event.source.as_ref().and_then(|it| it.component.as_deref());
    source.or(event.reporting_component.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use holdfast_core::testing::cluster::*;
    use serde_json::json;

    use super::*;

    /// What is left of these Events of a scheduled pod, an hour after the minutes that they give began.
    fn left(events: &[(u8, &str, &str, &str)]) -> Option<String> {
        let mut cache = cache();
        pod(&mut cache, "db", json!({"spec": {"nodeName": "a"}}));
        let event = |(minute, kind, reporter, reason): &(u8, &str, &str, &str)| {
            let event = json!({"metadata": {}, "involvedObject": {"uid": "app"}, "type": kind, "reason": reason,
                "message": reason, "reportingComponent": reporter, "lastTimestamp": format!("2025-01-01T00:{minute:02}:00Z")});
            serde_json::from_value(event).unwrap()
        };
        standing(&cache, events.iter().map(event).collect(), "2025-01-01T01:00:00Z".parse().unwrap()).remove("app")
    }

    #[test]
    fn a_warning_passes_when_its_reporter_moves_on_or_stops_repeating_it() {
        let mount = (50, "Warning", "kubelet", "FailedMount");
        assert_eq!(left(&[mount, (55, "Normal", "other", "Noted")]).as_deref(), Some("FailedMount"));
        assert_eq!(left(&[mount, (55, "Warning", CONTROLLER, "VolumeStranded")]).as_deref(), Some("FailedMount"));
        assert_eq!(left(&[mount, (55, "Normal", "kubelet", "Pulled")]), None);
        assert_eq!(left(&[(59, "Warning", "scheduler", "FailedScheduling")]), None);
        assert!(left(&[(55, "Warning", CONTROLLER, "ProvisioningFailed")]).is_some());
        assert_eq!(left(&[(30, "Warning", CONTROLLER, "ProvisioningFailed")]), None);
    }
}
