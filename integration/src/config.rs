//! The product's configuration, and pools in it.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::api::{Objects, merge};
use crate::components::NAMESPACE;
use crate::events::Events;
use crate::node::{HOSTNAME, Node};
use crate::test::Test;

const NAME: &str = "holdfast-config";
const KEY: &str = "config.yaml";

/// The ConfigMap, for an exclusive test to rewrite. Its text is put back in the end.
pub struct Config(());

impl Config {
    /// The ConfigMap's Events.
    pub fn events() -> Result<Events> {
        Ok(Events::of(&Objects::<ConfigMap>::within(NAMESPACE).get(NAME)?))
    }

    /// Writes a text, waits until it is applied, and returns the message that says so.
    pub fn apply(&self, text: &str) -> Result<String> {
        apply(text)
    }

    /// Writes a text, and does not wait.
    pub fn write(&self, text: &str) -> Result<()> {
        write(text).map(drop)
    }
}

fn read() -> Result<String> {
    let config_map = Objects::<ConfigMap>::within(NAMESPACE).get(NAME)?;
    config_map.data.and_then(|mut data| data.remove(KEY)).with_context(|| format!("{NAME} has no {KEY}"))
}

fn write(text: &str) -> Result<ConfigMap> {
    Objects::within(NAMESPACE).patch(NAME, json!({"data": {KEY: text}}))
}

fn apply(text: &str) -> Result<String> {
    let written = write(text)?;
    let version = format!("resourceVersion {}", written.resource_version().unwrap_or_default());
    Events::of(&written).normal("ConfigApplied", &[&version])
}

/// One edit at a time, up to its Event: the controller may skip a version that is overwritten at once.
fn edit_pools(edit: impl FnOnce(&mut Vec<Value>)) -> Result<()> {
    edit_config(|config| config["pools"].as_array_mut().map(edit).context("the configuration has no pools"))
}

pub(crate) fn edit_config(edit: impl FnOnce(&mut Value) -> Result<()>) -> Result<()> {
    static EDITING: Mutex<()> = Mutex::new(());
    let _editing = EDITING.lock().unwrap_or_else(PoisonError::into_inner);
    let before: Value = serde_saphyr::from_str(&read()?)?;
    let mut after = before.clone();
    edit(&mut after)?;
    if after != before {
        apply(&serde_json::to_string_pretty(&after)?)?;
    }
    Ok(())
}

impl Test {
    /// Takes over the ConfigMap.
    pub fn config(&self) -> Result<Config> {
        let before = read()?;
        self.restore_later(move || if read()? == before { Ok(()) } else { apply(&before).map(drop) });
        Ok(Config(()))
    }

    /// Sets one section of the config, for an exclusive test.
    pub fn set_config(&self, name: &str, section: Value) -> Result<()> {
        self.config()?;
        edit_config(|config| {
            config[name] = section;
            Ok(())
        })
    }

    /// Drafts a pool that has one new path, on every node.
    pub fn pool(&self) -> PoolDraft<'_> {
        PoolDraft { test: self, name: self.unique_name(), path: None, further_paths: Vec::new(), entry: json!({}) }
    }
}

/// An entry that is yet to be added to the list of pools.
#[must_use]
pub struct PoolDraft<'t> {
    test: &'t Test,
    name: String,
    path: Option<String>,
    further_paths: Vec<String>,
    entry: Value,
}

impl PoolDraft<'_> {
    /// Makes it a further entry of an existing pool.
    pub fn extending(mut self, pool: &Pool) -> Self {
        self.name.clone_from(&pool.name);
        self
    }

    /// Sets its path.
    pub fn at(mut self, path: &str) -> Self {
        self.path = Some(path.to_owned());
        self
    }

    /// Adds a path after that one.
    pub fn also_at(mut self, path: &str) -> Self {
        self.further_paths.push(path.to_owned());
        self
    }

    /// Keeps it to one node.
    pub fn only_on(self, node: Node) -> Self {
        self.with(json!({"nodeSelector": {HOSTNAME: node.0}}))
    }

    /// Sets any other keys.
    pub fn with(mut self, keys: Value) -> Self {
        merge(&mut self.entry, keys);
        self
    }

    /// Adds the entry, and waits until the controller has applied it.
    pub fn create(mut self) -> Result<Pool> {
        let pool = Pool { name: self.name, path: self.path.unwrap_or_else(|| self.test.unique_path()) };
        self.further_paths.insert(0, pool.path.clone());
        merge(&mut self.entry, json!({"name": pool.name, "paths": self.further_paths}));
        let added = self.entry.clone();
        self.test.remove_later(move || edit_pools(|pools| pools.retain(|entry| *entry != added)));
        edit_pools(|pools| pools.push(self.entry))?;
        Ok(pool)
    }
}

/// A pool with one path.
pub struct Pool {
    /// Its name.
    pub name: String,
    /// Its path.
    pub path: String,
}

impl Pool {
    /// All that volumes have left in the pool on a node: directories, records, and data that is set aside.
    pub fn traces(&self, node: Node) -> Result<Vec<String>> {
        node.existing(&format!("{0}/* {0}/.holdfast/*/*", self.path))
    }
}
