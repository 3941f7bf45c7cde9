//! Translates the ConfigMap and the StorageClasses of local-path-provisioner into Holdfast's pools and classes.

mod class;
mod config_json;
mod default_scripts;
mod scripts;
mod setup;

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;

use crate::{model::takeover::Takeover, settings::LocalPath};

pub use self::setup::Setup;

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
        refusal: setup.and_then(|setup| setup.refusal.clone()),
    };
    for class in classes.filter(|class| settings.provisioners.contains(&class.provisioner)) {
        let translated = class::translate(settings, setup, class, &mut takeover.pools);
        takeover.classes.extend(class.metadata.name.clone().map(|name| (name, translated)));
    }
    takeover
}
