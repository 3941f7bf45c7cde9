//! The names of labels, annotations and objects. Clusters store these, so none ever changes.
//!
//! Each key under `holdfast.storage/` needs its place in `settings/known_keys.rs`, or it is reported as unknown.

pub const PROVISIONER: &str = "holdfast.storage";
/// The name under which the controller owns fields and reports Events. Only the creation of a PV uses it on a PV.
pub const MANAGER: &str = "holdfast-controller";
pub const CONFIG_MAP: &str = "holdfast-config";
/// A copy of the last good config, so that a bad one is survived by the next leader too.
pub const LAST_GOOD_CONFIG_MAP: &str = "holdfast-config-applied";
/// The VolumeSnapshotClass that the controller makes.
pub const SNAPSHOT_CLASS: &str = "holdfast";
pub const CONFIG_KEY: &str = "config.yaml";

// Kubernetes's own.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const CLAIM_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
pub const BETA_CLAIM_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
pub const BETA_CLAIM_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Those that a volume on one node can have.
pub const ACCESS_MODES: [&str; 2] = ["ReadWriteOnce", "ReadWriteOncePod"];
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
pub const CAPACITY_DRIVER: &str = "csi.storage.k8s.io/drivername";
/// Cluster Autoscaler puts this label on the nodes that it imagines.
pub const TEMPLATE_NODE: &str = "cluster-autoscaler.kubernetes.io/template-node";
pub const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";
pub const CONTENT_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
/// The snapshot-controller puts this on a content whose VolumeSnapshot someone has deleted.
pub const SNAPSHOT_BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
/// It puts this on a claim, and leaves it there while any snapshot of the claim is not ready.
pub const SOURCE_FINALIZER: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
pub const DEFAULT_SNAPSHOT_CLASS: &str = "snapshot.storage.kubernetes.io/is-default-class";
/// Karpenter labels its nodes so, and taints one that it has begun to remove.
pub const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
pub const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const APP_COMPONENT: &str = "app.kubernetes.io/component";

// On PVs.
pub const FORMAT: &str = "holdfast.storage/format";
pub const NODE: &str = "holdfast.storage/node";
pub const MACHINE_ID: &str = "holdfast.storage/machine-id";
pub const NODE_UID: &str = "holdfast.storage/node-uid";
pub const DISK_ID: &str = "holdfast.storage/disk-id";
pub const POOL: &str = "holdfast.storage/pool";
pub const POOL_PATH: &str = "holdfast.storage/pool-path";
pub const MOUNT_POINT: &str = "holdfast.storage/mount-point";
pub const LIMIT: &str = "holdfast.storage/limit";
pub const CLEANUP: &str = "holdfast.storage/cleanup";
pub const KEEP_DELETED_FOR: &str = "holdfast.storage/keep-deleted-for";
pub const ON_NODE_LOSS: &str = "holdfast.storage/on-node-loss";
pub const NODE_LOSS_GRACE: &str = "holdfast.storage/node-loss-grace";
pub const PROTECT_NODE: &str = "holdfast.storage/protect-node";
pub const USED: &str = "holdfast.storage/used";
pub const FORGOTTEN: &str = "holdfast.storage/forgotten";
pub const REPLACEMENT: &str = "holdfast.storage/replacement";
pub const SCRIPTED: &str = "holdfast.storage/scripted";
pub const MOVED_FROM: &str = "holdfast.storage/moved-from";
pub const FOLLOW_POD: &str = "holdfast.storage/follow-pod";
pub const FOLLOW_AFTER: &str = "holdfast.storage/follow-after";
pub const FOLLOW_MAX_SIZE: &str = "holdfast.storage/follow-max-size";
pub const MAX_PAUSE: &str = "holdfast.storage/max-pause";
pub const ON_NODE_RETIRE: &str = "holdfast.storage/on-node-retire";
pub const STANDBY_EVERY: &str = "holdfast.storage/standby-every";
pub const STANDBYS: &str = "holdfast.storage/standbys";
pub const FAILOVERS: &str = "holdfast.storage/failovers";
pub const BOUND: &str = "holdfast.storage/bound";
pub const LAST_MOVE: &str = "holdfast.storage/last-move";
pub const TAKES_OLD_COPY: &str = "holdfast.storage/takes-old-copy";
/// These two bound what its claim may ask for.
pub const MAX_KEEP_DELETED_FOR: &str = "holdfast.storage/max-keep-deleted-for";
pub const MIN_STANDBY_EVERY: &str = "holdfast.storage/min-standby-every";
/// What a restore needs of its claim.
pub const CLAIM_NOTE: &str = "holdfast.storage/claim-note";
/// The key on its claim that seems to mean [`KEEP_DELETED_FOR`].
pub const KEEP_IN_DOUBT: &str = "holdfast.storage/keep-in-doubt";

// On VolumeMoves and DiskRequests.
pub const CREATED_AS: &str = "holdfast.storage/created-as";

// Finalizers: of a VolumeMove under way, and of a claim that is being cloned or snapshotted.
pub const MOVING: &str = "holdfast.storage/moving";
pub const CLONING: &str = "holdfast.storage/cloning";
pub const SNAPSHOTTING: &str = "holdfast.storage/snapshotting";

// On VolumeSnapshots that are to be of one instant.
pub const GROUP: &str = "holdfast.storage/group";
pub const GROUP_SIZE: &str = "holdfast.storage/group-size";

// On claims.
/// `restore` sets it on a claim that it is about to delete, and names in it the entry of the trash that is to come back.
pub const REPLACED: &str = "holdfast.storage/replaced";
pub const CONSISTENCY: &str = "holdfast.storage/consistency";
pub const REBOUND: &str = "holdfast.storage/rebound";

// On pods.
pub const PLACEHOLDER: &str = "holdfast.storage/placeholder";
pub const SCRIPT: &str = "holdfast.storage/script";

// On Nodes.
pub const NO_NEW_VOLUMES: &str = "holdfast.storage/no-new-volumes";
pub const RETIRE: &str = "holdfast.storage/retire";
/// A taint that keeps an evicted pod's successor off the node until its volume has moved.
pub const EVICTING: &str = "holdfast.storage/evicting";
/// A label by which placeholders tell nodes apart, while there are any.
pub const NODE_NAME: &str = "holdfast.storage/node-name";
/// Lists those of [`DO_NOT_REMOVE`] and [`DELAY_DELETION`] that Holdfast set.
pub const PROTECTED_WITH: &str = "holdfast.storage/protected-with";
pub const DO_NOT_REMOVE: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT];
/// On a pod, it also holds up a removal that Karpenter has begun.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Cluster Autoscaler heeds it only if it was there before the node was chosen.
pub const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/holdfast";

/// The values of [`FORMAT`]: for a PV without [`LIMIT`], and for one with it.
pub const PV_FORMATS: [&str; 2] = ["1", "2"];
