//! Whether Holdfast acts under a provisioner's name.

use crate::model::ObjectKey;

/// Whether Holdfast acts under a provisioner's name.
#[derive(Debug, PartialEq, Eq)]
pub enum ProvisionerStatus<'a> {
    Served,
    /// This pod still does.
    Yielded(&'a ObjectKey),
    NotServed,
    /// The settings have not been read yet.
    Unknown,
}
