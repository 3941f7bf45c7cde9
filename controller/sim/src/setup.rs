//! The nodes, classes and settings that every history starts with.

use std::{sync::LazyLock, time::Duration};

use holdfast_core::{
    keys,
    local_path::{self, Setup},
    model::{Change, Class, takeover},
    settings::Config,
};
use serde_json::json;

pub const POOL_PATH: &str = "/mnt/data/pool";

pub const GI: u64 = 1 << 30;

/// Nothing happens to the last, so that there is always somewhere to go.
pub const NODES: [&str; 3] = ["a", "b", "c"];

/// Some histories have this one too. Its pool path is local-path-provisioner's.
pub const OLD_NODE: &str = "d";

/// Selects the nodes of Holdfast's own pool.
pub const POOL_LABEL: &str = "pool";

pub const GRACE: Duration = Duration::from_mins(2);

pub const CLASSES: [&str; 7] = ["helper", "agent", "retain", "by-name", "recreate", "trash", "follow"];

pub const LOCAL_PATH: &str = "rancher.io/local-path";

pub const LOCAL_PATH_CLASS: &str = "local-path";

/// Of a request on its way out, and again of its reply.
pub const LONGEST_TRANSIT: Duration = Duration::from_secs(7);

pub fn settings(has_standbys: bool) -> &'static [Change] {
    static BOTH: LazyLock<[Vec<Change>; 2]> = LazyLock::new(|| [false, true].map(make_settings));
    &BOTH[usize::from(has_standbys)]
}

fn make_settings(has_standbys: bool) -> Vec<Change> {
    let class = |name: &str| {
        let mut parameters = match name {
            "agent" => json!({"cleanup": "agent"}),
            "by-name" => json!({"pathPattern": "{{ .PVC.Name }}"}),
            "recreate" => json!({"onNodeLoss": "recreate", "onNodeRetire": "move"}),
            "trash" => json!({"keepDeletedFor": "200s"}),
            "follow" => json!({"followPod": "true", "followAfter": "5s"}),
            _ => json!({}),
        };
        if has_standbys && !matches!(name, "retain" | "by-name") {
            parameters["standbyEvery"] = "1m".into();
            parameters["onNodeLoss"] = if name == "helper" { "keep" } else { "failover" }.into();
        }
        parameters["nodeLossGrace"] = format!("{}s", GRACE.as_secs()).into();
        let class = json!({
            "provisioner": keys::PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "reclaimPolicy": if name == "retain" { "Retain" } else { "Delete" },
            "parameters": parameters,
        });
        Change::Class(name.to_owned(), Class::digest(serde_json::from_value(class).unwrap()))
    };
    let pool = format!(
        "{{name: default, paths: [{POOL_PATH}], reserve: 0, overcommit: 1, nodeSelector: {{{POOL_LABEL}: own}}}}"
    );
    let local_path = format!("{{provisioners: [{LOCAL_PATH}], namespace: old, configMap: old, serviceAccount: old}}");
    let config = Config::parse(&format!("{{pools: [{pool}], localPath: {local_path}}}")).unwrap();

    let settings = config.local_path.as_ref().unwrap();
    let paths = json!({"nodePathMap": [{"node": OLD_NODE, "paths": [POOL_PATH]}]});
    let setup = Setup::parse(settings, &[(takeover::CONFIG_KEY.to_owned(), paths.to_string())].into()).unwrap();
    let old_class = json!({"metadata": {"name": LOCAL_PATH_CLASS}, "provisioner": LOCAL_PATH, "volumeBindingMode": "WaitForFirstConsumer"});
    let takeover = local_path::translate(settings, Some(&setup), [serde_json::from_value(old_class).unwrap()].iter());
    CLASSES.into_iter().map(class).chain([Change::Config(config), Change::Takeover(Some(Box::new(takeover)))]).collect()
}
