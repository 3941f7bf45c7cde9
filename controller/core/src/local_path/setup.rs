//! The parsed ConfigMap of local-path-provisioner.

use std::collections::BTreeMap;

use super::{config_json::ConfigJson, default_scripts::DefaultScripts, scripts};
use crate::{
    model::takeover::{CONFIG_KEY, Scripts},
    settings::LocalPath,
};

/// What its ConfigMap says.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub json: ConfigJson,
    pub stock: DefaultScripts,
    pub scripts: Scripts,
}

impl Setup {
    /// The error names the key and the fix.
    pub fn parse(settings: &LocalPath, data: &BTreeMap<String, String>) -> Result<Self, String> {
        let text = data.get(CONFIG_KEY).ok_or_else(|| format!("it has no key {CONFIG_KEY}; add it"))?;
        let json = ConfigJson::parse(text).map_err(|problem| format!("{CONFIG_KEY}: {problem}"))?;
        let (scripts, stock) = scripts::parse(settings, &json, data)?;
        Ok(Self { json, stock, scripts })
    }

    /// The keys of `config.json` that have no effect.
    pub fn ignored(&self) -> &[String] {
        &self.json.ignored
    }
}
