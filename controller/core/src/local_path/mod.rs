//! Translates the ConfigMap and the StorageClasses of local-path-provisioner into Holdfast's pools and classes.

mod class;
mod config_json;
mod default_scripts;
mod scripts;

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;

use self::{config_json::ConfigJson, default_scripts::DefaultScripts};
use crate::{
    model::takeover::{CONFIG_KEY, Scripts, Takeover},
    settings::LocalPath,
};

/// What its ConfigMap says.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    json: ConfigJson,
    stock: DefaultScripts,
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

/// Its classes among `classes`, and its paths.
pub fn translate<'a>(
    settings: &LocalPath,
    setup: Option<&Setup>,
    classes: impl Iterator<Item = &'a StorageClass>,
) -> Takeover {
    let mut takeover = Takeover {
        pools: setup.map(|setup| setup.json.pools()).unwrap_or_default(),
        classes: BTreeMap::new(),
        scripts: setup.map(|setup| setup.scripts.clone()),
    };
    for class in classes.filter(|class| settings.provisioners.contains(&class.provisioner)) {
        let translated = class::translate(settings, setup, class, &mut takeover.pools);
        takeover.classes.extend(class.metadata.name.clone().map(|name| (name, translated)));
    }
    takeover
}
