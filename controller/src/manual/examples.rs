//! The controller accepts what each deploy/examples/values-*.yaml makes of the chart. This needs `helm`.

use std::{path::Path, process::Command};

use holdfast_core::{
    keys::CONFIG_MAP,
    local_path::{self, Setup},
    model::{Class, takeover::Takeover},
};
use holdfast_k8s::config_map;
use k8s_openapi::api::{core::v1::ConfigMap, storage::v1::StorageClass};
use serde::de::DeserializeOwned;
use serde_json::Value;

#[test]
fn each_file_of_values_gives_a_config_and_classes_that_can_be_served() {
    let files = std::fs::read_dir("../deploy/examples").unwrap().map(Result::unwrap);
    let files: Vec<_> = files.filter(|file| file.file_name().to_string_lossy().starts_with("values-")).collect();
    assert!(files.len() >= 3);
    for file in files {
        println!("{}", file.path().display());
        check(&render(&file.path()));
    }
}

fn check(objects: &[Value]) {
    let (maps, classes) = (all::<ConfigMap>(objects), all::<StorageClass>(objects));
    let map = |name| maps.iter().find(|map| map.metadata.name.as_deref() == Some(name)).unwrap();
    let (_, config) = config_map::parse(map(CONFIG_MAP)).unwrap();
    let takeover = config.local_path.as_ref().map_or_else(Takeover::default, |settings| {
        let setup = Setup::parse(settings, map(settings.config_map.as_str()).data.as_ref().unwrap()).unwrap();
        local_path::translate(settings, Some(&setup), classes.iter())
    });
    let served: Vec<_> =
        classes.iter().cloned().filter_map(Class::digest).chain(takeover.classes.into_values()).collect();
    assert_eq!(served.len(), classes.len());
    for class in served {
        let pool = class.parameters.unwrap().pool;
        assert!(config.pools.iter().chain(&takeover.pools).any(|it| it.name == pool), "there is no pool {pool}");
    }
}

fn render(values: &Path) -> Vec<Value> {
    let helm = Command::new("helm").args(["template", "holdfast", "../deploy/chart", "-f"]).arg(values).output();
    let helm = helm.expect("this test needs helm on the PATH: run it with integration/test, which provides it");
    assert!(helm.status.success(), "{}", String::from_utf8_lossy(&helm.stderr));
    serde_saphyr::from_multiple(&String::from_utf8(helm.stdout).unwrap()).unwrap()
}

fn all<K: k8s_openapi::Resource + DeserializeOwned>(objects: &[Value]) -> Vec<K> {
    objects.iter().filter(|object| object["kind"] == K::KIND).map(|object| K::deserialize(object).unwrap()).collect()
}
