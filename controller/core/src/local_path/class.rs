//! Translates one of its StorageClasses.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;

use super::{config_json::base_path, setup::Setup};
use crate::{
    model::{Class, takeover::TAKES_ANY_DIRECTORY},
    settings::{LocalPath, LocalPathParameters, ParameterError, Parameters, PathPattern, PolicyKey, Pool, VolumeType},
};

/// To chown, this means "leave it as it is". A shared file system may allow no other.
const UNCHANGED: u32 = u32::MAX;

/// Adds the pool of a class that has a `nodePath`.
pub fn translate(settings: &LocalPath, setup: Option<&Setup>, class: &StorageClass, pools: &mut Vec<Pool>) -> Class {
    let unconfigured = |problem: &str| {
        ParameterError::Unconfigured(format!("ConfigMap {}/{} {problem}", settings.namespace, settings.config_map))
    };
    let translated = own_terms(class, setup.is_some_and(|setup| is_shared(setup, class))).and_then(|written| {
        let setup = setup.ok_or_else(|| {
            unconfigured("is missing, or has never been valid; see its Events, and the chart value localPath.namespace")
        })?;
        let (layout, mut pool) = setup.json.layout_of(name(class)).map_err(|problem| unconfigured(&problem))?;
        if let Some(path) = parameter(class, "nodePath").filter(|path| !path.is_empty() && layout.shared.is_none()) {
            let only = base_path(path).map_err(|_| invalid("nodePath", path, "one of the paths in nodePathMap"))?;
            pool = format!("{pool}:{only}");
            pools.extend(layout.pools(&pool, Some(&only)));
        }
        Ok((Parameters { pool, ..with_local_path_parameters(Parameters::parse(&written)?, class, setup) }, written))
    });
    let (parameters, written) =
        translated.map_or_else(|error| (Err(error), BTreeMap::new()), |(it, written)| (Ok(it), written));
    // It has always ignored these.
    Class::new(StorageClass { mount_options: None, ..class.clone() }, written, parameters)
}

/// What can be said in Holdfast's own parameters, which is what a record keeps.
fn own_terms(class: &StorageClass, is_shared: bool) -> Result<BTreeMap<String, String>, ParameterError> {
    let volume_type = annotation(class, "defaultVolumeType").map_or(Ok(VolumeType::HostPath), |text| {
        VolumeType::in_any_case(text).ok_or_else(|| invalid("defaultVolumeType", text, "hostPath or local"))
    })?;
    let mut written =
        BTreeMap::from([("volumeType".into(), volume_type.to_string()), ("protectNode".into(), "never".into())]);
    let policies = PolicyKey::ALL.into_iter().filter(|_| !is_shared).map(PolicyKey::parameter);
    for name in policies.chain(["nodeAffinityKey"]) {
        written.extend(parameter(class, name).filter(|text| !text.is_empty()).map(|text| (name.into(), text.into())));
    }
    if is_shared {
        written.insert("cleanup".into(), "agent".into());
    }
    Ok(written)
}

fn with_local_path_parameters(parameters: Parameters, class: &StorageClass, setup: &Setup) -> Parameters {
    let either = |name| parameter(class, name).or(annotation(class, name));
    let is_true = |name| matches!(either(name), Some("1" | "t" | "T" | "true" | "True" | "TRUE"));
    let anywhere = is_true("allowUnsafePathPattern");
    let pattern =
        parameter(class, "pathPattern").map(|text| PathPattern::LocalPathVolume { text: text.to_owned(), anywhere });
    let local_path = LocalPathParameters {
        provisioner: class.provisioner.clone(),
        is_shared: is_shared(setup, class),
        takes_any_directory: is_true(TAKES_ANY_DIRECTORY),
        parent_mode: setup.stock.parent_mode,
        script_patterns: ["userPattern", "groupPattern", "permPattern"]
            .map(|name| Some((name, either(name)?.to_owned()))),
    };
    Parameters {
        path_pattern: pattern.unwrap_or(PathPattern::Default),
        owner: UNCHANGED,
        group: UNCHANGED,
        mode: setup.stock.mode,
        local_path: Some(local_path),
        ..parameters
    }
}

fn is_shared(setup: &Setup, class: &StorageClass) -> bool {
    setup.json.layout_of(name(class)).is_ok_and(|(layout, _)| layout.shared.is_some())
}

fn name(class: &StorageClass) -> &str {
    class.metadata.name.as_deref().unwrap_or_default()
}

fn parameter<'a>(class: &'a StorageClass, name: &str) -> Option<&'a str> {
    class.parameters.as_ref()?.get(name).map(String::as_str)
}

fn annotation<'a>(class: &'a StorageClass, name: &str) -> Option<&'a str> {
    crate::model::annotation(&class.metadata, name)
}

fn invalid(name: &str, value: &str, expected: &str) -> ParameterError {
    ParameterError::Invalid { name: name.to_owned(), value: value.to_owned(), expected: expected.to_owned() }
}
