//! What a scrape gives for a given cache.

use std::{sync::Arc, time::Duration};

use holdfast_core::{
    model::{
        Change, Node, Origin, Phase, Place, Report, StandbyFigures, Usage, Volume, VolumeAttributes, snapshot::Taken,
    },
    runtime::{Reason, State, metric_labels::Operation},
    settings::Policy,
};
use holdfast_proto::{Backend, DiskId, VolumeName, rpc};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Endpoint, endpoint::MAX_SCRAPES};

const DISK: &str = r#"node="a",pool_path="/mnt/\"odd\"\\path""#;
const VOLUME: &str = r#"{namespace="ns",persistentvolumeclaim="data-0",persistentvolume="pv-0",node="a"}"#;

fn node() -> Node {
    let node = json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    Node::digest(serde_json::from_value(node).unwrap()).unwrap()
}

fn place() -> Place {
    Place { node: node().name, path: r#"/mnt/"odd"\path"#.parse().unwrap() }
}

fn name(number: u32) -> VolumeName {
    format!("pv-{number}").parse().unwrap()
}

fn volume(number: u32, phase: Phase, limit: Option<Backend>) -> Change {
    let claim = json!({"namespace": "ns", "name": format!("data-{number}"), "uid": "1"});
    let spec = json!({"capacity": {"storage": "1Ki"}, "claimRef": claim, "persistentVolumeReclaimPolicy": "Delete"});
    let object = serde_json::from_value(json!({"metadata": {"name": name(number)}, "spec": spec})).unwrap();
    let directory = name(number).as_str().parse().unwrap();
    let attrs =
        VolumeAttributes::new(&node(), place().path, directory, DiskId::from_bits(1), "/mnt".into(), Policy::default());
    let mut policy = attrs.policy;
    policy.standby_every = Duration::from_mins(1);
    let origin = Origin::Ours(Box::new(VolumeAttributes { limit, policy, ..attrs }));
    Change::Volume(
        name(number),
        Some(Volume {
            phase,
            origin,
            binding: holdfast_core::model::Binding::Provisioned,
            ..Volume::digest(object).unwrap()
        }),
    )
}

fn report() -> Report {
    Report {
        disk: Some(DiskId::from_bits(1)),
        mount_point: "/mnt".to_owned(),
        space: Some(rpc::Space { total: 1000, free: 600, held: 50, ..rpc::Space::default() }),
        usage: [(name(0), Usage { bytes: 300, inodes: 7 })].into(),
        ..Report::default()
    }
}

/// One node with one disk and one volume, which is enough for every metric to have a series.
pub fn sample() -> Arc<State> {
    let state = Arc::new(State::default());
    state.observe(Change::Node(node().name, Some(node())));
    state.observe(Change::Attached(node().name, Instant::now()));
    state.observe(volume(0, Phase::Bound, None));
    state.observe(Change::Report(place(), Some(Box::new(report()))));
    let latest = Some(Taken { cut: 1, at: 0, pause_micros: 2000 });
    state.observe(Change::StandbyFigures(name(0), Some(StandbyFigures { since: 0, latest, sent_bytes: 8192 })));
    state.counters.warning(Reason::DiskNearlyFull);
    state
}

async fn read(endpoint: &Endpoint) -> String {
    let body = endpoint.clone().scrape().await.into_body();
    String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap()
}

pub async fn scrape(state: &Arc<State>) -> String {
    let endpoint = Endpoint::default();
    let leading = endpoint.lead(state);
    leading.synced();
    read(&endpoint).await
}

fn series(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.starts_with('#')).collect()
}

async fn expect(state: &Arc<State>, lines: &[&str]) -> String {
    let text = scrape(state).await;
    for line in lines {
        let line = format!("holdfast_{}", line.replace("DISK", DISK).replace("{VOLUME}", VOLUME));
        assert!(series(&text).contains(&line.as_str()), "no {line} in\n{text}");
    }
    text
}

#[tokio::test]
async fn gauges_wait_for_the_first_listing_and_end_with_the_term() {
    let endpoint = Endpoint::default();
    let leading = endpoint.lead(&sample());
    let early = read(&endpoint).await;
    assert!(early.contains("\nholdfast_leader 1\n") && !early.contains("holdfast_claims_pending"));
    drop(leading);
    assert_eq!(series(&read(&endpoint).await), ["holdfast_leader 0"]);
}

#[tokio::test]
async fn a_disk_has_its_figures_and_one_state_under_an_escaped_path() {
    let state = sample();
    let figures = ["disk_free_bytes{DISK} 600", "disk_reserved_bytes{DISK} 150", "disk_requested_bytes{DISK} 1024"];
    expect(&state, &figures).await;
    let why = || Some("why".to_owned());
    for (report, word, has_size, is_healthy) in [
        (Some(report()), "ready", true, 1),
        (Some(Report { unwritable: why(), ..report() }), "unwritable", true, 1),
        (Some(Report { disk: None, ..report() }), "missing", false, 0),
        (Some(Report { fault: why(), ..Report::default() }), "faulty", false, 0),
        (None, "unknown", false, 1),
    ] {
        state.observe(Change::Report(place(), report.map(Box::new)));
        let lines =
            [format!(r#"disk_state{{DISK,state="{word}"}} 1"#), format!("volume_healthy{{VOLUME}} {is_healthy}")];
        let text = expect(&state, &[&lines[0], &lines[1]]).await;
        assert_eq!(text.matches("holdfast_disk_state{").count(), 1);
        assert_eq!(text.contains("holdfast_disk_size_bytes{"), has_size, "{word}");
    }
}

#[tokio::test]
async fn a_volume_has_series_until_its_claim_goes() {
    let state = sample();
    expect(&state, &["volume_used_bytes{VOLUME} 300", "volume_used_inodes{VOLUME} 7", "volume_limited{VOLUME} 0"])
        .await;
    state.observe(volume(0, Phase::Bound, Some(Backend::Block)));
    expect(&state, &["volume_used_inodes{VOLUME} 0", "volume_limited{VOLUME} 1"]).await;
    state.observe(volume(0, Phase::Released, None));
    assert!(!expect(&state, &["volumes_awaiting_cleanup 1"]).await.contains("pv-0"));
}

#[tokio::test]
async fn scrapes_of_ten_thousand_volumes_take_turns_and_one_that_leaves_frees_its_turn() {
    let (endpoint, state) = (Endpoint::default(), sample());
    (1..10_000).for_each(|number| state.observe(volume(number, Phase::Bound, None)));
    let leading = endpoint.lead(&state);
    leading.synced();
    let mut unread = futures::future::join_all((0..MAX_SCRAPES).map(|_| endpoint.clone().scrape())).await;
    assert!(timeout(Duration::from_millis(200), endpoint.clone().scrape()).await.is_err());
    unread.pop();
    assert_eq!(read(&endpoint).await.matches("holdfast_volume_requested_bytes{").count(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn an_operation_is_timed_from_its_first_attempt_and_counted_once() {
    let counters = holdfast_core::runtime::counters::Counters::default();
    for _ in 0..2 {
        counters.attempt(Operation::Reclaim, "a");
        tokio::time::advance(std::time::Duration::from_secs(3)).await;
    }
    counters.success(Operation::Reclaim, "a");
    counters.success(Operation::Reclaim, "a");
    let mut text = String::new();
    super::exposition::Exposition { counts: Some(counters.counts()), readings: None }.write(&mut text).unwrap();
    for line in [
        r#"holdfast_operations_total{operation="reclaim",result="success"} 1"#,
        r#"holdfast_operation_duration_seconds_sum{operation="reclaim"} 6"#,
    ] {
        assert!(text.lines().any(|it| it.trim_end_matches(".0") == line), "{text}");
    }
}
