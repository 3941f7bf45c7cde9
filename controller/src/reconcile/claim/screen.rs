//! The checks of a claim that do not depend on the node.

use holdfast_proto::{RelativePath, VolumeName, wire::Limit};

use super::refusal::Refusal;
use crate::{
    keys,
    model::{Claim, Class, Request, Source, World},
    settings::{Parameters, PatternInput, VolumeType, quantity},
};

/// A claim that has passed them.
pub struct Servable<'a> {
    pub claim: &'a Claim,
    pub request: &'a Request,
    pub class: &'a Class,
    pub parameters: &'a Parameters,
    pub name: VolumeName,
    pub directory: RelativePath,
    pub bytes: u64,
}

impl Servable<'_> {
    /// A device holds its pod to its size, whatever the class says.
    pub fn limit(&self) -> Limit {
        if self.request.block { Limit::Block } else { self.parameters.limit.into() }
    }
}

pub fn screen<'a>(
    world: &'a World,
    claim: &'a Claim,
    request: &'a Request,
    name: VolumeName,
) -> Result<Servable<'a>, Refusal> {
    let class_name = || request.class.clone();
    let class = world.classes.get(&request.class).ok_or_else(|| Refusal::NoClass(class_name()))?;
    let parameters = class.parameters.as_ref().map_err(|error| Refusal::Parameters(class_name(), error.clone()))?;
    if parameters.volume_type == VolumeType::HostPath && !class.mount_options.is_empty() {
        return Err(Refusal::HostPathOptions(class_name()));
    }
    if request.has_selector {
        return Err(Refusal::Selector);
    }
    if let Some(mode) = request.access_modes.iter().find(|mode| !keys::ACCESS_MODES.contains(&mode.as_str())) {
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
    Ok(Servable { claim, request, class, parameters, name, directory, bytes: quantity::bytes(&request.size)? })
}
