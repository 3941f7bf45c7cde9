//! The parsed ConfigMap of local-path-provisioner.

use std::collections::BTreeMap;

use super::{config_json::ConfigJson, default_scripts::DefaultScripts, scripts};
use crate::{
    model::{
        Stage,
        takeover::{CONFIG_KEY, Scripts},
    },
    settings::LocalPath,
};

/// What its ConfigMap says.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub json: ConfigJson,
    pub stock: DefaultScripts,
    pub scripts: Scripts,
    /// Why its own `config.json` is not in effect, if an earlier one is.
    pub refusal: Option<String>,
}

impl Setup {
    /// The error names the key and the fix.
    pub fn parse(settings: &LocalPath, data: &BTreeMap<String, String>) -> Result<Self, String> {
        let text = data.get(CONFIG_KEY).ok_or_else(|| format!("it has no key {CONFIG_KEY}; add it"))?;
        let json = ConfigJson::parse(text).map_err(|problem| format!("{CONFIG_KEY}: {problem}"))?;
        Ok(Self::with(settings, data, json, None))
    }

    /// For a ConfigMap that [`Self::parse`] has refused: its scripts, with the paths of an earlier `config.json`.
    pub fn fall_back(
        settings: &LocalPath,
        data: &BTreeMap<String, String>,
        earlier: &str,
        refusal: String,
    ) -> Option<Self> {
        Some(Self::with(settings, data, ConfigJson::parse(earlier).ok()?, Some(refusal)))
    }

    fn with(settings: &LocalPath, data: &BTreeMap<String, String>, json: ConfigJson, refusal: Option<String>) -> Self {
        let (scripts, stock) = scripts::parse(settings, &json, data);
        Self { json, stock, scripts, refusal }
    }

    /// What is wrong with the parts that cannot be used. The rest is in effect.
    pub fn flaws(&self) -> Vec<String> {
        let of_json = self.json.flaws.iter().map(|flaw| format!("{CONFIG_KEY}: {flaw}"));
        of_json.chain(self.scripts.obstacle(Stage::Setup).or(self.scripts.obstacle(Stage::Teardown))).collect()
    }

    /// The Nodes that `nodePathMap` names.
    pub fn named_nodes(&self) -> impl Iterator<Item = &str> {
        self.json.named_nodes().into_iter()
    }

    /// The keys of `config.json` that have no effect.
    pub fn ignored(&self) -> &[String] {
        &self.json.ignored
    }
}
