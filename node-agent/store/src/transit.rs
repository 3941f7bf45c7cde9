//! What a record says of the one move or clone that its volume is part of. It is part of the stored format.

use holdfast_fs::{Checkpoint, CopyStage};
use holdfast_types::VolumeName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Transit {
    /// The source of a move.
    Sealed {
        ticket: VolumeName,
        /// No controller counts on its copy yet. An earlier agent leaves this as it is, so it never suffices alone.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        revocable: bool,
    },
    /// A copy that is not in service yet.
    Arriving {
        ticket: VolumeName,
        reserved: u64,
        /// The part of that which rounds have written, and which the disk's free space therefore lacks already.
        #[serde(default, skip_serializing_if = "is_zero")]
        filled: u64,
        /// For the parent of a local-path volume's directory.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent_mode: Option<u32>,
        #[serde(flatten)]
        stage: Stage,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "camelCase")]
pub enum Stage {
    /// Its limit is being set up.
    Building,
    Filling {
        checkpoint: Option<Checkpoint>,
    },
    /// Verified and synced.
    Whole,
    /// A clone on the way to its place. The record of a move says this by being handed out.
    Admitted,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Transit {
    pub fn ticket(&self) -> &VolumeName {
        let (Self::Sealed { ticket, .. } | Self::Arriving { ticket, .. }) = self;
        ticket
    }
}

impl From<CopyStage> for Stage {
    fn from(stage: CopyStage) -> Self {
        match stage {
            CopyStage::Filling { checkpoint } => Self::Filling { checkpoint },
            CopyStage::Levelled { .. } => Self::Filling { checkpoint: None },
            CopyStage::Whole => Self::Whole,
        }
    }
}
