//! A real Prometheus that scrapes the controllers.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::chart::items;
use crate::lab::output;
use crate::product::{Component, deploy_path};
use crate::wait::wait_until;

/// It ends when this is dropped.
pub struct Prometheus {
    process: Child,
    url: String,
    folder: TempDir,
    /// The address and port of each controller.
    pub targets: Vec<String>,
}

impl Prometheus {
    /// Starts it as docs/guides/monitor.md says, with the shipped rules, and waits until every controller is scraped.
    pub fn start() -> Result<Self> {
        let pods = Component::Controller.ready_pods()?.into_iter();
        let targets: Vec<_> = pods.filter_map(|pod| Some(format!("{}:8080", pod.status?.pod_ip?))).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [deploy_path("chart/files/alerts.yaml").canonicalize()?],
            "scrape_configs": [{"job_name": "holdfast", "honor_labels": true, "static_configs": [{"targets": targets}]}],
        });
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string())?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let process = Command::new("prometheus")
            .arg(format!("--web.listen-address={address}"))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()
            .context("cannot run prometheus")?;

        let mut it = Self { process, url: format!("http://{address}"), folder, targets };
        wait_until("Prometheus has scraped every controller", || {
            let log = it.folder.path().join("log");
            ensure!(it.process.try_wait()?.is_none(), "it has ended: {}", std::fs::read_to_string(log)?);
            Ok(it.values("up == 1").is_ok_and(|up| up.len() == it.targets.len()))
        })?;
        Ok(it)
    }

    /// The value of each series that a query gives now.
    pub fn values(&self, query: &str) -> Result<Vec<f64>> {
        let (url, query) = (format!("{}/api/v1/query", self.url), format!("query={query}"));
        let answer: Value = serde_json::from_str(&output(curl().args([&url, "--data-urlencode", &query]))?)?;
        let value = |series: &Value| Ok(series["value"][1].as_str().context("a series has no value")?.parse()?);
        items(&answer["data"]["result"]).iter().map(value).collect()
    }

    /// Waits until a query gives a number. A quotient or a quantile of nothing is none.
    pub fn wait_data(&self, query: &str) -> Result<()> {
        wait_until(&format!("{query} has data"), || Ok(self.values(query)?.iter().any(|value| value.is_finite())))
    }

    /// Each rule that it has loaded, with its `query` and its `health`.
    pub fn rules(&self) -> Result<Vec<Value>> {
        let answer: Value = serde_json::from_str(&output(curl().arg(format!("{}/api/v1/rules", self.url)))?)?;
        Ok(items(&answer["data"]["groups"]).iter().flat_map(|group| items(&group["rules"])).cloned().collect())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _already_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// What a controller serves, once `promtool check metrics` has passed it.
pub fn checked_exposition(target: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    output(curl().arg(format!("http://{target}/metrics")).arg("--output").arg(file.path()))?;
    let check = Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen()?).output()?;
    ensure!(check.status.success(), "promtool: {}", String::from_utf8_lossy(&[check.stdout, check.stderr].concat()));
    Ok(std::fs::read_to_string(file)?)
}

/// Waits until a controller serves a series of `metric` that has all the `words` in its labels, and a value that `holds`.
pub fn wait_series(metric: &str, words: &[&str], holds: impl Fn(f64) -> bool) -> Result<()> {
    wait_until(&format!("{metric} with {words:?} has the expected value"), || {
        let addresses = Component::Controller.ready_pods()?.into_iter().filter_map(|pod| pod.status?.pod_ip);
        let mut texts = addresses.filter_map(|ip| output(curl().arg(format!("http://{ip}:8080/metrics"))).ok());
        Ok(texts.any(|text| Exposition(text).values(metric, words).into_iter().any(&holds)))
    })
}

/// What a controller has served at one time.
pub(crate) struct Exposition(String);

impl Exposition {
    pub(crate) fn of_leader() -> Result<Self> {
        for ip in Component::Controller.ready_pods()?.into_iter().filter_map(|pod| pod.status?.pod_ip) {
            let text = output(curl().arg(format!("http://{ip}:8080/metrics")))?;
            if text.lines().any(|line| line == "holdfast_leader 1") {
                return Ok(Self(text));
            }
        }
        bail!("no controller leads")
    }

    /// The values of the series of `metric` that have all the `words` in their labels.
    pub(crate) fn values(&self, metric: &str, words: &[&str]) -> Vec<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(metric)?.rsplit_once(' '));
        let own = series.filter(|(labels, _)| labels.starts_with('{') && words.iter().all(|it| labels.contains(it)));
        own.filter_map(|(_, value)| value.parse().ok()).collect()
    }
}

fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail", "--max-time", "20", "--noproxy", "*"]);
    curl
}
