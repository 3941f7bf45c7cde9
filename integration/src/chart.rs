//! Renders the chart, with `helm` and no cluster.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::lab::output;
use crate::product::deploy_path;

/// The output of `helm template`, byte for byte.
pub fn template(values: &Value) -> Result<String> {
    output(Command::new("helm").args(["version", "--short"]))
        .context("these tests need helm on the PATH: run them with integration/test, which provides it")?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let mut helm = Command::new("helm");
    let rendered = helm.args(["template", "holdfast"]).arg(deploy_path("chart")).arg("-f").arg(file.path()).output()?;
    anyhow::ensure!(rendered.status.success(), "helm template: {}", String::from_utf8_lossy(&rendered.stderr));
    Ok(String::from_utf8(rendered.stdout)?)
}

/// The objects that the chart renders.
pub struct Rendered(pub Vec<Value>);

impl Rendered {
    /// Renders it with these values over its defaults.
    pub fn with(values: &Value) -> Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(&template(values)?)?))
    }

    /// Every object of a kind.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    /// The object of this kind and name.
    pub fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        found.with_context(|| format!("the chart renders no {kind} {name}"))
    }

    /// The pod specs of the controller and the agent.
    pub fn pods(&self) -> Result<[&Value; 2]> {
        let workloads = [self.get("Deployment", "holdfast-controller")?, self.get("DaemonSet", "holdfast-agent")?];
        Ok(workloads.map(|workload| &workload["spec"]["template"]["spec"]))
    }
}

/// The items of a list, and none if it is absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
