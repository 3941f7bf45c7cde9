//! Each name in the code is in its table, and each name in a table is in the code.

use std::collections::BTreeMap;

use holdfast_core::{
    runtime::{Reason, metric_labels::DiskState},
    settings::{Config, ParameterError, Parameters, parameter_names},
};
use strum::VariantArray;

use super::tables::{Names, assert_in_step, code, named, rows};
use crate::metrics;

/// The keys that the parser offers in place of the key `unknown`, if it gets as far.
fn keys_offered(config: &str) -> Option<Names> {
    let error = Config::parse(config).err()?.to_string();
    let (_, list) = error.split_once("expected one of ")?;
    Some(list.split(" at line ").next()?.split(", ").map(str::to_owned).collect())
}

#[test]
fn config_keys() {
    let sections = keys_offered("unknown: 0").unwrap();
    assert_in_step("sections of config.yaml", &sections, &named("configuration.md", "Section"));

    let (mut in_code, mut in_docs) = (Names::new(), Names::new());
    for section in sections {
        let keys = ["{unknown: 0}", "[{unknown: 0}]"].iter().find_map(|it| keys_offered(&format!("{section}: {it}")));
        in_code.extend(keys.iter().flatten().map(|key| format!("{}.{key}", section.to_lowercase())));
    }
    for row in rows("configuration.md", "Key") {
        in_docs.extend(code(&row.cells[0]).iter().map(|key| format!("{}.{key}", row.heading.to_lowercase())));
    }
    assert_in_step("keys of config.yaml, each under its section's heading", &in_code, &in_docs);
}

#[test]
fn class_parameters() {
    let in_docs = named("configuration.md", "Parameter");
    assert_in_step("class parameters", &parameter_names().into_iter().map(str::to_owned).collect(), &in_docs);
    for name in in_docs {
        let parsed = Parameters::parse(&[(name.clone(), String::new())].into());
        assert!(!matches!(parsed, Err(ParameterError::Unknown { .. })), "{name}");
    }
}

#[test]
fn event_reasons() {
    let in_code = Reason::VARIANTS.iter().map(|reason| format!("{reason:?}")).collect();
    assert_in_step("Event reasons", &in_code, &named("events.md", "Reason"));
}

#[tokio::test]
async fn metrics_and_their_labels() {
    let text = metrics::tests::scrape(&metrics::tests::sample()).await;
    let served: Names =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).map(str::to_owned).collect();
    assert_in_step("metrics", &served, &named("metrics.md", "Metric"));

    for row in rows("metrics.md", "Metric") {
        let metric = row.cells[0].trim_matches('`');
        let in_docs = match row.cells[1].as_str() {
            "Of a volume" => code("`namespace` `persistentvolumeclaim` `persistentvolume` `node`"),
            cell => code(cell),
        };
        assert_in_step(&format!("labels of {metric}"), &labels(&text, metric).into_keys().collect(), &in_docs);
    }

    let values = |metric, label| labels(&text, metric).remove(label).unwrap();
    let closed_sets = BTreeMap::from([
        ("operation", values("holdfast_operations_total", "operation")),
        ("result", values("holdfast_operations_total", "result")),
        ("reason", values("holdfast_failures_total", "reason")),
        ("phase", values("holdfast_moves", "phase")),
        ("state", DiskState::VARIANTS.iter().map(|state| <&str>::from(state).to_owned()).collect()),
    ]);
    let in_code = closed_sets.keys().map(|label| (*label).to_owned()).collect();
    assert_in_step("labels with closed sets", &in_code, &named("metrics.md", "Label"));
    for row in rows("metrics.md", "Label") {
        for label in code(&row.cells[0]) {
            assert_in_step(&format!("values of {label}"), &closed_sets[label.as_str()], &code(&row.cells[1]));
        }
    }
}

/// The values that each label of a metric has.
fn labels(exposition: &str, metric: &str) -> BTreeMap<String, Names> {
    let rests = exposition.lines().filter_map(|line| line.strip_prefix(metric));
    let sets = rests.filter_map(|rest| Some(rest.trim_start_matches("_count").strip_prefix('{')?.split_once('}')?.0));
    let mut labels = BTreeMap::<_, Names>::new();
    for (label, value) in sets.flat_map(|set| set.split(',')).filter_map(|pair| pair.split_once('=')) {
        labels.entry(label.to_owned()).or_default().insert(value.trim_matches('"').to_owned());
    }
    labels
}

#[test]
fn alerts() {
    let rules = std::fs::read_to_string("../deploy/chart/files/alerts.yaml").unwrap();
    let shipped = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).map(str::to_owned).collect();
    assert_in_step("alerts", &shipped, &named("metrics.md", "Alert"));
}
