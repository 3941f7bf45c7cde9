//! The last `config.json` that could be used. It is kept beside Holdfast's own last good config, for the next leader.

use holdfast_core::{keys::LAST_GOOD_CONFIG_MAP, settings::LocalPath};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::request;

const SOURCE_KEY: &str = "local-path-v1.source";
const TEXT_KEY: &str = "local-path-v1.json";

pub struct LastGood {
    api: Api<ConfigMap>,
    /// The ConfigMap that it is from. That of another install says nothing of this one.
    source: String,
    text: Option<String>,
    is_stored: bool,
}

impl LastGood {
    pub fn new(client: &Client, settings: &LocalPath) -> Self {
        let source = format!("{}/{}", settings.namespace, settings.config_map);
        Self { api: Api::default_namespaced(client.clone()), source, text: None, is_stored: false }
    }

    pub async fn get(&mut self) -> Option<&str> {
        if self.text.is_none() {
            let map = request(self.api.get_opt(LAST_GOOD_CONFIG_MAP)).await.inspect_err(warn).ok()??;
            self.text = map.data.filter(|data| data.get(SOURCE_KEY) == Some(&self.source))?.remove(TEXT_KEY);
        }
        self.text.as_deref()
    }

    /// What cannot be stored now is stored at the next call.
    pub async fn set(&mut self, text: &str) {
        if self.is_stored && self.text.as_deref() == Some(text) {
            return;
        }
        self.text = Some(text.to_owned());
        let patch = Patch::Merge(json!({"data": {SOURCE_KEY: self.source, TEXT_KEY: text}}));
        let stored = request(self.api.patch(LAST_GOOD_CONFIG_MAP, &PatchParams::default(), &patch)).await;
        self.is_stored = stored.inspect_err(warn).is_ok();
    }
}

fn warn(error: &impl std::fmt::Display) {
    tracing::warn!("cannot reach ConfigMap {LAST_GOOD_CONFIG_MAP}: {error}");
}
