//! The metrics, the dashboard and the alert rules, on a real Prometheus.

use anyhow::{Context, Result};
use holdfast_integration::product::deploy_path;
use holdfast_integration::prometheus::{Prometheus, checked_exposition};
use holdfast_integration::{SHARED_NODE, Test, wait_until};
use serde_json::Value;

use crate::standby::{every_second, pool_with_shared_node, write_through};

#[test]
fn prometheus_follows_a_volume_and_every_shipped_query_has_data() -> Result<()> {
    Test::with_own_node(|t, node| {
        let prometheus = Prometheus::start()?;
        let leader = prometheus.values("sort(holdfast_leader)")?;
        assert_eq!((leader.len(), leader.iter().sum()), (prometheus.targets.len(), 1.0));
        let wait_for_more = |counter: &str, action: &dyn Fn() -> Result<()>| {
            let before = prometheus.values(&format!("sum({counter})"))?.first().copied().unwrap_or(0.0);
            action()?;
            prometheus.wait_data(&format!("sum({counter}) > {before}"))
        };
        let successes = |operation| format!(r#"holdfast_operations_total{{operation="{operation}",result="success"}}"#);

        let class = t.class().parameter("cleanup", "agent").create()?;
        let claim = t.claim("data", &class).size("8Mi").create()?;
        wait_for_more(&successes("provision"), &|| {
            claim.select(SHARED_NODE)?;
            // At once, since the agent's second measurement comes half a minute after its first.
            SHARED_NODE.sh(&format!("fallocate -l 3M {}/file", claim.volume()?.path)).map(drop)
        })?;
        let volume = claim.volume()?;
        wait_for_more(&successes("expand"), &|| claim.request("9Mi"))?;
        let too_large = t.claim("too-large", &class).size("1Ei").create()?;
        wait_for_more(r#"holdfast_failures_total{operation="provision",reason="no_room"}"#, &|| {
            too_large.select(SHARED_NODE)
        })?;
        prometheus.wait_data(r#"holdfast_warnings_total{reason="ProvisioningFailed"}"#)?;

        let own = format!(
            r#"{{namespace="{}",persistentvolumeclaim="data",persistentvolume="{}",node="{SHARED_NODE}"}}"#,
            t.namespace(),
            volume.name
        );
        // The directory takes a block or none, by its file system.
        prometheus.wait_data(&format!("holdfast_volume_used_bytes{own} >= {} <= {}", 3 << 20, (3 << 20) + 8192))?;
        for (metric, value) in [("requested_bytes", 9 << 20), ("used_inodes", 2), ("healthy", 1), ("limited", 0)] {
            assert_eq!(prometheus.values(&format!("holdfast_volume_{metric}{own}"))?, [f64::from(value)], "{metric}");
        }

        let guarded = every_second(t, &pool_with_shared_node(t, node)?).create()?;
        write_through(&t.claim("guarded", &guarded).provision(node)?.0, "precious")?;
        let of_guarded = format!(r#"{{namespace="{}",persistentvolumeclaim="guarded"}}"#, t.namespace());
        for (metric, test) in [("whole", "== 1"), ("interval_seconds", "== 1"), ("sent_bytes_total", "> 0")] {
            prometheus.wait_data(&format!("holdfast_standby_{metric}{of_guarded} {test}"))?;
        }

        let mut lengths = Vec::new();
        for target in &prometheus.targets {
            lengths.push(checked_exposition(target)?.lines().filter(|line| !line.starts_with('#')).count());
        }
        assert_eq!(
            lengths.iter().filter(|series| **series > 1).count(),
            1,
            "a replica that does not lead has one series: {lengths:?}"
        );
        every_query_has_data(&prometheus)?;

        wait_for_more(&successes("reclaim"), &|| claim.delete_and_wait_erased())?;
        wait_until("the volume's series end", || Ok(prometheus.values(&own)?.is_empty()))
    })
}

fn every_query_has_data(prometheus: &Prometheus) -> Result<()> {
    let dashboard = std::fs::read_to_string(deploy_path("chart/files/dashboard.json"))?;
    let mut queries = expressions(&serde_json::from_str(&dashboard)?);
    assert_eq!(queries.len(), dashboard.matches(r#""expr""#).count());

    let rules = prometheus.rules()?;
    let file = std::fs::read_to_string(deploy_path("chart/files/alerts.yaml"))?;
    assert_eq!(rules.len(), file.matches("- alert:").count());
    for rule in rules {
        assert_eq!(rule["health"], "ok", "{rule}");
        queries.push(without_threshold(rule["query"].as_str().context("a rule has no query")?)?.to_owned());
    }

    for query in &queries {
        prometheus.wait_data(query)?;
        // An `or` could hide a mistyped name.
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("holdfast_")).try_for_each(|metric| prometheus.wait_data(metric))?;
    }
    Ok(())
}

/// Every `expr`, at whatever depth.
fn expressions(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(fields) => {
            fields.values().flat_map(expressions).chain(value["expr"].as_str().map(str::to_owned)).collect()
        }
        _ => Vec::new(),
    }
}

fn without_threshold(rule: &str) -> Result<&str> {
    let query = rule.rsplit_once(['<', '>']).filter(|(_, threshold)| threshold.trim().parse::<f64>().is_ok());
    Ok(query.with_context(|| format!("{rule} does not end in a comparison with a number"))?.0)
}
