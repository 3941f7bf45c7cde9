//! From a claim to the agent's call, and from its answer to the PV.

use holdfast_proto::{NodeName, VolumeName, text::printable, wire};

use crate::{
    model::{Home, ObjectKey, Pin, Place},
    settings::Parameters,
};

/// A volume to have made.
#[derive(Debug, PartialEq)]
pub struct Order {
    pub node: NodeName,
    pub machine_id: String,
    pub call: wire::Create,
    pub terms: Terms,
}

/// What the PV will say, apart from where the data is.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub name: VolumeName,
    pub claim: ObjectKey,
    pub claim_uid: String,
    pub class: String,
    pub size: String,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    pub deletes: bool,
    pub parameters: Parameters,
    pub pin: Pin,
}

/// A PV to write.
#[derive(Clone, Debug, PartialEq)]
pub struct NewVolume {
    pub terms: Terms,
    pub home: Home,
}

impl Order {
    /// Gives nothing for an answer that strays from the order.
    pub fn fulfilled(&self, created: wire::Created) -> Option<NewVolume> {
        let offered = self.call.candidates.iter().find(|candidate| candidate.pool_path == created.pool_path)?;
        let home = Home {
            place: Place { node: self.node.clone(), path: offered.pool_path.parse().ok()? },
            directory: created.directory.parse().ok()?,
            disk: created.disk_id.parse().ok()?,
            mount_point: printable(&created.mount_point, 1024),
            machine_id: self.machine_id.clone(),
            cleanup: Ok(self.terms.parameters.cleanup),
        };
        Some(NewVolume { terms: self.terms.clone(), home })
    }
}
