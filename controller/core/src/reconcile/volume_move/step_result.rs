//! How one step of a move ends.

use std::time::Duration;

use crate::{model::MoveStatus, reconcile::transfer::NodeError, runtime::ApiError};

/// Why a step did not finish.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Agent(#[from] NodeError),
}

/// The journal after a step, and when to take the next if that changes nothing.
pub type StepResult = Result<(MoveStatus, Duration), StepError>;
