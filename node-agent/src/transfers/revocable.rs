//! The seals of which a controller has told this very process that it does not count on them yet.

use std::{collections::BTreeMap, sync::Mutex};

use holdfast_proto::{VolumeName, process::lock, rpc};

use crate::error::Error;

/// A sealed volume, and its disk.
pub type Seal = (Option<rpc::DiskRef>, VolumeName);

/// By ticket. `None` once the agent is stopping.
pub struct RevocableSeals(Mutex<Option<BTreeMap<VolumeName, Seal>>>);

impl Default for RevocableSeals {
    fn default() -> Self {
        Self(Mutex::new(Some(BTreeMap::new())))
    }
}

impl RevocableSeals {
    /// Comes before a seal is made or renewed, which it refuses after [`Self::close`]. `None` is a firm seal.
    pub fn note(&self, ticket: &VolumeName, seal: Option<Seal>) -> Result<(), Error> {
        let mut seals = lock(&self.0);
        let seals = seals.as_mut().ok_or(Error::Stopping)?;
        match seal {
            Some(seal) => seals.insert(ticket.clone(), seal),
            None => seals.remove(ticket),
        };
        Ok(())
    }

    pub fn forget(&self, ticket: &VolumeName) {
        if let Some(seals) = lock(&self.0).as_mut() {
            seals.remove(ticket);
        }
    }

    /// Hands out all that there will ever be.
    pub fn close(&self) -> BTreeMap<VolumeName, Seal> {
        lock(&self.0).take().unwrap_or_default()
    }
}
