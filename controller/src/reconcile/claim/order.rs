//! From a claim to the agent's call, and from its answer to the PV.

use holdfast_proto::{VolumeName, text::printable, wire};

use crate::{
    model::{Home, Node, ObjectKey, Pin},
    settings::{OnNodeLoss, Parameters},
};

/// A volume to have made.
#[derive(Debug, PartialEq)]
pub struct Order {
    pub node: Node,
    pub call: wire::Create,
    pub terms: Terms,
}

/// What the PV will say, apart from where the data is.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub name: VolumeName,
    pub claim: ObjectKey,
    /// Absent on a PV that waits for any claim of the name.
    pub claim_uid: Option<String>,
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
    /// A warning, if data that is meant to be kept lands on a node that no annotation can keep.
    pub fn caveat(&self) -> Option<String> {
        let why =
            self.node.why_short_lived().filter(|_| self.terms.parameters.policy.on_node_loss == OnNodeLoss::Keep)?;
        Some(format!(
            "Node {} {why}. The data would be lost and the pod left waiting; keep the pod off such nodes, or use a \
             class with onNodeLoss recreate",
            self.node.name
        ))
    }
    /// Gives nothing for an answer that strays from the order.
    pub fn fulfilled(&self, created: wire::Created) -> Option<NewVolume> {
        let offered = self.call.candidates.iter().find(|candidate| candidate.pool_path == created.pool_path)?;
        let home = Home::new(
            &self.node,
            offered.pool_path.parse().ok()?,
            created.directory.parse().ok()?,
            created.disk_id.parse().ok()?,
            printable(&created.mount_point, 1024),
            self.terms.parameters.policy,
        );
        Some(NewVolume { terms: self.terms.clone(), home })
    }
}
