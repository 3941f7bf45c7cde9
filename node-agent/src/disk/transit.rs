//! What a record says of a move or a clone. It is part of the stored format.

use holdfast_proto::VolumeName;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Transit {
    /// The source of a move.
    Sealed { ticket: VolumeName },
    /// A copy that is not in service yet.
    Arriving {
        ticket: VolumeName,
        reserved: u64,
        /// For the folder that will hold a guest's directory.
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

/// How much of a copy is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Of the sender's walk.
    pub steps: u64,
    /// Of the listing so far.
    pub hash: u64,
    /// Within the last step's file, if that is unfinished.
    pub offset: Option<u64>,
    /// The data so far.
    pub bytes: u64,
}

impl Transit {
    pub fn ticket(&self) -> &VolumeName {
        let (Self::Sealed { ticket } | Self::Arriving { ticket, .. }) = self;
        ticket
    }
}

impl Record {
    pub fn is_sealed(&self) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Sealed { .. }))
    }

    pub fn is_sealed_under(&self, own: &VolumeName) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Sealed { ticket }) if ticket == own)
    }

    pub fn is_arriving(&self) -> bool {
        self.stage().is_some()
    }

    pub fn is_arriving_under(&self, own: &VolumeName) -> bool {
        matches!(self.transit.as_deref(), Some(Transit::Arriving { ticket, .. }) if ticket == own)
    }

    pub fn stage(&self) -> Option<Stage> {
        if let Some(Transit::Arriving { stage, .. }) = self.transit.as_deref() { Some(*stage) } else { None }
    }

    pub fn check_at_rest(&self) -> Result<(), Error> {
        match &self.transit {
            Some(transit) => Err(Error::InTransit { volume: self.name.clone(), ticket: transit.ticket().clone() }),
            None => Ok(()),
        }
    }
}
