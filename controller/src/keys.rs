//! The names of labels, annotations and objects. Clusters store these, so none ever changes.

pub const PROVISIONER: &str = "holdfast.storage";
pub const CONFIG_MAP: &str = "holdfast-config";
pub const CONFIG_KEY: &str = "config.yaml";

// Kubernetes's own.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const CLAIM_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
pub const BETA_CLAIM_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
pub const BETA_CLAIM_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const APP_COMPONENT: &str = "app.kubernetes.io/component";

// On PVs.
pub const FORMAT: &str = "holdfast.storage/format";
pub const NODE: &str = "holdfast.storage/node";
pub const MACHINE_ID: &str = "holdfast.storage/machine-id";
pub const DISK_ID: &str = "holdfast.storage/disk-id";
pub const POOL: &str = "holdfast.storage/pool";
pub const POOL_PATH: &str = "holdfast.storage/pool-path";
pub const MOUNT_POINT: &str = "holdfast.storage/mount-point";
pub const CLEANUP: &str = "holdfast.storage/cleanup";

/// The value of [`FORMAT`] that this release writes, and the newest that it acts on.
pub const PV_FORMAT: &str = "1";
