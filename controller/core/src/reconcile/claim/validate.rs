//! The checks of a claim that do not depend on the node.

use holdfast_types::{RelativePath, VolumeName, rpc::Limit};

use super::refusal::Refusal;
use crate::{
    keys,
    model::{Cache, Claim, Class, Request, Source, Stage, takeover::VOLUME_TYPE},
    settings::{Absent, ParameterError, Parameters, PatternInput, VolumeType, quantity, render},
};

/// A claim that has passed them.
pub struct ValidClaim<'a> {
    pub claim: &'a Claim,
    pub request: &'a Request,
    pub class: &'a Class,
    pub parameters: &'a Parameters,
    pub name: VolumeName,
    pub directory: RelativePath,
    pub bytes: u64,
    pub volume_type: VolumeType,
    /// The directory becomes the volume if it is there already, and has no record.
    pub takes_existing: bool,
    /// What a setup script is told of user, group and permissions.
    pub access: [String; 3],
}

impl ValidClaim<'_> {
    /// A device holds its pod to its size, whatever the class says.
    pub fn limit(&self) -> Limit {
        if self.request.block { Limit::Block } else { self.parameters.limit.into() }
    }
}

pub fn validate<'a>(
    cache: &'a Cache,
    claim: &'a Claim,
    request: &'a Request,
    name: VolumeName,
) -> Result<ValidClaim<'a>, Refusal> {
    let class_name = || request.class.clone();
    let class = cache.classes.get(&request.class).ok_or_else(|| Refusal::NoClass(class_name()))?;
    let parameters = class.parameters.as_ref().map_err(|error| match error {
        ParameterError::Unconfigured(why) => Refusal::Unconfigured(class_name(), why.clone()),
        _ => Refusal::Parameters(class_name(), error.clone()),
    })?;
    let volume_type = match request.annotations.get(VOLUME_TYPE).filter(|_| parameters.local_path.is_some()) {
        Some(text) => VolumeType::in_any_case(text).ok_or_else(|| Refusal::VolumeType(text.clone()))?,
        None => parameters.volume_type,
    };
    if parameters.is_shared() && volume_type == VolumeType::Local {
        return Err(Refusal::SharedLocal);
    }
    if request.block && parameters.local_path.is_some() {
        return Err(Refusal::LocalPathBlock(class_name()));
    }
    if parameters.volume_type == VolumeType::HostPath && !class.mount_options.is_empty() {
        return Err(Refusal::HostPathOptions(class_name()));
    }
    if request.has_selector && !parameters.is_shared() {
        return Err(Refusal::Selector);
    }
    let is_beyond_a_node = |mode: &&String| !keys::ACCESS_MODES.contains(&mode.as_str()) && !parameters.is_shared();
    if let Some(mode) = request.access_modes.iter().find(is_beyond_a_node) {
        return Err(Refusal::AccessMode(mode.clone()));
    }
    if request.block && parameters.volume_type == VolumeType::HostPath {
        return Err(Refusal::HostPathBlock(class_name()));
    }
    if let Some(Source::Copy(kind)) = &request.source {
        return Err(Refusal::Source(kind.clone()));
    }
    if let Some(name) = &request.attributes_class {
        return Err(Refusal::AttributesClass(name.clone()));
    }
    let input = PatternInput {
        pv_name: name.as_str(),
        namespace: claim.key.namespace.as_str(),
        name: claim.key.name.as_str(),
        uid: &claim.version.uid,
        labels: &request.labels,
        annotations: &request.annotations,
    };
    let directory = parameters.path_pattern.render(&input).map_err(|error| Refusal::Pattern(class_name(), error))?;
    let takes_existing = parameters
        .local_path
        .as_ref()
        .is_some_and(|local_path| local_path.takes_any_directory || parameters.path_pattern.keeps_to_namespace(&input));
    if let Some(why) = cache.scripts().filter(|_| !class.is_own()).and_then(|scripts| scripts.obstacle(Stage::Setup)) {
        return Err(Refusal::Unconfigured(class_name(), why));
    }
    let mut access = <[String; 3]>::default();
    for (value, pattern) in
        access.iter_mut().zip(parameters.local_path.iter().flat_map(|local_path| &local_path.script_patterns))
    {
        if let Some((name, text)) = pattern {
            let rendered = render(text, &input, Absent::Fails);
            rendered.map_err(|error| Refusal::ScriptPattern(class_name(), name, error))?.trim().clone_into(value);
        }
    }
    let bytes = quantity::bytes(&request.size)?;
    if let Some(Source::Claim(original, _)) = &request.source {
        super::clone_source::validate(cache, claim, request, parameters, bytes)
            .map_err(|why| Refusal::Clone(original.clone(), why))?;
    }
    if let Some(Source::Snapshot(snapshot, _)) = &request.source {
        super::clone_source::validate_restore(cache, claim, request, parameters, bytes)
            .map_err(|why| Refusal::Restore(snapshot.clone(), why))?;
    }
    Ok(ValidClaim { claim, request, class, parameters, name, directory, bytes, volume_type, takes_existing, access })
}
