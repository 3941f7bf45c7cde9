//! The names that local-path-provisioner uses, unless it is told otherwise.

pub const PROVISIONER: &str = "rancher.io/local-path";
pub const NAMESPACE: &str = "local-path-storage";
pub const CONFIG_MAP: &str = "local-path-config";
pub const SERVICE_ACCOUNT: &str = "local-path-provisioner-service-account";
pub const CONFIG_KEY: &str = "config.json";
/// On a PV. It holds a Node's name.
pub const SELECTED_NODE: &str = "local.path.provisioner/selected-node";
/// On a claim. It overrides the class's type.
pub const VOLUME_TYPE: &str = "volumeType";
/// On a class, and Holdfast's own addition. Whoever writes a claim of it is trusted with every directory that has no PV.
pub const TAKES_ANY_DIRECTORY: &str = "allowExistingDirectories";
