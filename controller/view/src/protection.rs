//! What a volume's policies come to if its claim is deleted, and if its node dies.

use std::{fmt, time::Duration};

use holdfast_core::{
    model::{Cache, Phase, Volume, VolumeAttributes},
    settings::{self, ENDLESS, duration_text},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDelete {
    Erase,
    Trash(Duration),
    Retain,
}

/// The last two have the grace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnNodeLoss {
    /// It is on a file system that all nodes share.
    Unaffected,
    Wait,
    WaitWithStandby,
    Recreate(Duration),
    Failover(Duration),
}

impl OnDelete {
    pub fn of(volume: &Volume, attrs: &VolumeAttributes) -> Self {
        match attrs.policy.keep_deleted_for {
            _ if !volume.deletes => Self::Retain,
            Duration::ZERO => Self::Erase,
            time => Self::Trash(time),
        }
    }
}

impl OnNodeLoss {
    pub fn of(attrs: &VolumeAttributes) -> Self {
        let (grace, has_standby) = (attrs.policy.node_loss_grace, attrs.policy.has_standby());
        match attrs.policy.on_node_loss {
            _ if attrs.is_shared() => Self::Unaffected,
            settings::OnNodeLoss::Recreate => Self::Recreate(grace),
            settings::OnNodeLoss::Failover if has_standby => Self::Failover(grace),
            _ if has_standby => Self::WaitWithStandby,
            _ => Self::Wait,
        }
    }
}

/// These two are one word, so that `awk` can count the columns.
impl fmt::Display for OnDelete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Erase => f.write_str("erase"),
            Self::Trash(ENDLESS) => f.write_str("trash:until-purged"),
            Self::Trash(time) => write!(f, "trash:{}", duration_text(time)),
            Self::Retain => f.write_str("retain"),
        }
    }
}

impl fmt::Display for OnNodeLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unaffected => f.write_str("unaffected"),
            Self::Wait => f.write_str("wait"),
            Self::WaitWithStandby => f.write_str("wait:standby"),
            Self::Recreate(grace) => write!(f, "recreate:{}", duration_text(grace)),
            Self::Failover(grace) => write!(f, "failover:{}", duration_text(grace)),
        }
    }
}

pub fn sentences(volume: &Volume, attrs: &VolumeAttributes) -> [String; 2] {
    let deleted = match OnDelete::of(volume, attrs) {
        OnDelete::Erase => "its data is erased at once".to_owned(),
        OnDelete::Trash(ENDLESS) => "its data stays in the trash until it is purged".to_owned(),
        OnDelete::Trash(time) => format!("its data stays in the trash for {}", duration_text(time)),
        OnDelete::Retain => "its PV and its data stay".to_owned(),
    };
    let lost = match OnNodeLoss::of(attrs) {
        OnNodeLoss::Unaffected => "its data is still on the shared file system".to_owned(),
        OnNodeLoss::Wait => "it waits for that to return, and has no standby".to_owned(),
        OnNodeLoss::WaitWithStandby => {
            "it waits until that returns, or someone fails it over to its standby".to_owned()
        }
        OnNodeLoss::Recreate(grace) => format!("it is made again after {}, empty", duration_text(grace)),
        OnNodeLoss::Failover(grace) => format!("it fails over to its standby after {}", duration_text(grace)),
    };
    [format!("If the claim is deleted, {deleted}."), format!("If its node is lost, {lost}.")]
}

/// The Bound volumes with no trash, no Retain, no standby and no snapshot, which one mistake or one disk can end.
pub fn unprotected(cache: &Cache) -> Vec<&Volume> {
    let snapshots = cache.disks.values().filter(|it| it.present).flat_map(|it| &it.snapshots);
    let snapshotted = std::collections::BTreeSet::from_iter(snapshots.map(|it| (&it.owner.namespace, &it.claim)));
    let is_bare = |volume: &&Volume| {
        volume
            .attrs()
            .is_some_and(|attrs| OnDelete::of(volume, attrs) == OnDelete::Erase && !attrs.policy.has_standby())
            && volume.claim.as_ref().is_some_and(|key| !snapshotted.contains(&(&key.namespace, &key.name)))
    };
    cache.volumes.values().filter(|it| it.phase == Phase::Bound).filter(is_bare).collect()
}

#[cfg(test)]
mod tests {
    use holdfast_core::{keys, testing::cluster::*};
    use serde_json::{Value, json};

    use super::*;

    fn cells(fields: Value) -> (String, usize) {
        let mut cache = cache();
        volume(&mut cache, "db", fields);
        let (volume, attrs) = cache.volumes.values().map(|it| (it, it.attrs().unwrap())).next().unwrap();
        (format!("{} {}", OnDelete::of(volume, attrs), OnNodeLoss::of(attrs)), unprotected(&cache).len())
    }

    #[test]
    fn what_is_shown_is_what_would_happen() {
        for (annotations, expected, bare) in [
            (json!({}), "erase wait", 1),
            (json!({keys::ON_NODE_LOSS: "failover"}), "erase wait", 1),
            (json!({keys::ON_NODE_LOSS: "failover", keys::STANDBY_EVERY: "1m"}), "erase failover:5m", 0),
            (json!({keys::STANDBY_EVERY: "1m"}), "erase wait:standby", 0),
            (json!({keys::ON_NODE_LOSS: "recreate", keys::KEEP_DELETED_FOR: "90m"}), "trash:1h30m recreate:5m", 0),
            (json!({keys::KEEP_DELETED_FOR: "3d"}), "trash:until-purged wait", 0),
        ] {
            assert_eq!(cells(json!({"metadata": {"annotations": annotations}})), (expected.to_owned(), bare));
        }
        assert_eq!(cells(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})), ("retain wait".to_owned(), 0));
    }
}
