//! All that knows local-path-provisioner. It translates that one's settings, pods and PVs into Holdfast's model.

mod class;
mod config_json;
mod evidence;
mod install;
mod scripts;
mod stock;

use std::collections::BTreeMap;

pub use evidence::Evidence;
pub use install::Install;
use k8s_openapi::api::storage::v1::StorageClass;
pub use scripts::{Invocation, Scripts};

use self::{config_json::ConfigJson, stock::Stock};
use crate::{
    model::Class,
    settings::{LocalPath, Pool},
};

pub const PROVISIONER: &str = "rancher.io/local-path";
pub const NAMESPACE: &str = "local-path-storage";
pub const CONFIG_MAP: &str = "local-path-config";
pub const SERVICE_ACCOUNT: &str = "local-path-provisioner-service-account";
pub const CONFIG_KEY: &str = "config.json";
/// On a PV. It holds a Node's name.
pub const SELECTED_NODE: &str = "local.path.provisioner/selected-node";
/// On a claim. It overrides the class's type.
pub const VOLUME_TYPE: &str = "volumeType";

/// What its ConfigMap says.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    json: ConfigJson,
    stock: Stock,
    pub scripts: Scripts,
}

/// Its classes and paths, in Holdfast's terms.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Takeover {
    pub pools: Vec<Pool>,
    pub classes: BTreeMap<String, Class>,
    /// Absent while the ConfigMap is missing, or has never been valid.
    pub scripts: Option<Scripts>,
}

impl Setup {
    /// The error names the key and the fix.
    pub fn parse(settings: &LocalPath, data: &BTreeMap<String, String>) -> Result<Self, String> {
        let text = data.get(CONFIG_KEY).ok_or_else(|| format!("it has no key {CONFIG_KEY}; add it"))?;
        let json = ConfigJson::parse(text).map_err(|problem| format!("{CONFIG_KEY}: {problem}"))?;
        let (scripts, stock) = Scripts::parse(settings, &json, data)?;
        Ok(Self { json, stock, scripts })
    }

    /// The keys of `config.json` that have no effect.
    pub fn ignored(&self) -> &[String] {
        &self.json.ignored
    }
}

impl Takeover {
    pub fn new<'a>(
        settings: &LocalPath,
        setup: Option<&Setup>,
        classes: impl Iterator<Item = &'a StorageClass>,
    ) -> Self {
        let mut takeover = Self {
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
}
