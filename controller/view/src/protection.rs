//! What a volume's policies come to if its claim is deleted, and if its node dies.

use std::{collections::BTreeMap, fmt, time::Duration};

use holdfast_core::{
    model::{Cache, Claim, Phase, Volume, VolumeAttributes},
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
    /// It is to have a standby, and none is whole and within reach.
    WaitForLackOfStandby,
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
    pub fn of(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> Self {
        let (grace, has_standby) = (attrs.policy.node_loss_grace, has_whole_standby(cache, volume, attrs));
        match attrs.policy.on_node_loss {
            _ if attrs.is_shared() => Self::Unaffected,
            settings::OnNodeLoss::Recreate => Self::Recreate(grace),
            settings::OnNodeLoss::Failover if has_standby => Self::Failover(grace),
            _ if has_standby => Self::WaitWithStandby,
            _ if attrs.policy.has_standby() => Self::WaitForLackOfStandby,
            _ => Self::Wait,
        }
    }
}

fn has_whole_standby(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> bool {
    attrs.policy.has_standby() && cache.own_generation(volume).is_some()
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
            Self::WaitForLackOfStandby => f.write_str("wait:no-standby-yet"),
            Self::WaitWithStandby => f.write_str("wait:standby"),
            Self::Recreate(grace) => write!(f, "recreate:{}", duration_text(grace)),
            Self::Failover(grace) => write!(f, "failover:{}", duration_text(grace)),
        }
    }
}

pub fn sentences(cache: &Cache, volume: &Volume, attrs: &VolumeAttributes) -> [String; 2] {
    let deleted = match OnDelete::of(volume, attrs) {
        OnDelete::Erase => "its data is erased at once".to_owned(),
        OnDelete::Trash(ENDLESS) => "its data stays in the trash until it is purged".to_owned(),
        OnDelete::Trash(time) => format!("its data stays in the trash for {}", duration_text(time)),
        OnDelete::Retain => "its PV and its data stay".to_owned(),
    };
    let lost = match OnNodeLoss::of(cache, volume, attrs) {
        OnNodeLoss::Unaffected => "its data is still on the shared file system".to_owned(),
        OnNodeLoss::Wait => "it waits for that to return, and has no standby".to_owned(),
        OnNodeLoss::WaitForLackOfStandby => "it waits for that to return, since it has no whole standby yet".to_owned(),
        OnNodeLoss::WaitWithStandby => {
            "it waits until that returns, or someone fails it over to its standby".to_owned()
        }
        OnNodeLoss::Recreate(grace) => format!(
            "it is made again after {}, empty, provided that a StatefulSet or a listed owner makes it",
            duration_text(grace)
        ),
        OnNodeLoss::Failover(grace) => format!("it fails over to its standby after {}", duration_text(grace)),
    };
    [format!("If the claim is deleted, {deleted}."), format!("If its node is lost, {lost}.")]
}

/// The Bound volumes with no trash, no Retain, no whole standby and no snapshot, which one mistake or one disk can end.
pub fn unprotected(cache: &Cache) -> Vec<&Volume> {
    let snapshots = cache.disks.values().filter(|it| it.present).flat_map(|it| &it.snapshots);
    let mut latest = BTreeMap::<_, i64>::new();
    for (snapshot, taken) in snapshots.filter_map(|it| Some((it, it.taken?.seconds()))) {
        let at = latest.entry((&snapshot.owner.namespace, &snapshot.claim)).or_default();
        *at = taken.max(*at);
    }
    // An older one is of an earlier claim of the name.
    let has_snapshot = |claim: &Claim| latest.get(&(&claim.key.namespace, &claim.key.name)) >= Some(&claim.created);
    let is_bare = |volume: &&Volume| {
        let is_exposed =
            |attrs| OnDelete::of(volume, attrs) == OnDelete::Erase && !has_whole_standby(cache, volume, attrs);
        volume.attrs().is_some_and(is_exposed) && !cache.claim_of(volume).is_some_and(has_snapshot)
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
        (
            format!("{} {}", OnDelete::of(volume, attrs), OnNodeLoss::of(&cache, volume, attrs)),
            unprotected(&cache).len(),
        )
    }

    #[test]
    fn a_standby_that_is_whole_protects() {
        let standby = json!({"volume": "pvc-db", "claim": key("db"), "claimUid": "db", "sourceNode": "b",
            "sourceDisk": holdfast_types::DiskId::from_bits(2), "bytes": 1, "entries": 1,
            "whole": {"cut": 1, "at": 1, "pauseMicros": 0}});
        for (policy, expected) in [("failover", "failover:5m"), ("keep", "wait:standby")] {
            let (mut cache, named) = (cache(), json!([{"id": "s", "node": "a", "path": "/data"}]).to_string());
            survey(&mut cache, |it| it.standbys = serde_json::from_value(json!({"s": standby})).unwrap());
            bind(&mut cache, "db", "1Gi");
            let annotations = json!({keys::ON_NODE_LOSS: policy, keys::STANDBY_EVERY: "1m", keys::STANDBYS: named});
            volume(&mut cache, "db", json!({"metadata": {"annotations": annotations}}));
            let row = crate::volumes::row(&cache, cache.volumes.values().next().unwrap()).unwrap();
            assert_eq!((row.on_node_loss.as_deref(), unprotected(&cache).len()), (Some(expected), 0));
        }
    }

    #[test]
    fn only_a_whole_snapshot_of_the_present_claim_protects() {
        let mut cache = cache();
        bind(&mut cache, "db", "1Gi");
        claim(
            &mut cache,
            "db",
            json!({"metadata": {"creationTimestamp": "1970-01-01T00:01:40Z"}, "spec": {"volumeName": "pvc-db"}}),
        );
        trash(&mut cache, json!({}));
        for (second, bare) in [(None, 1), (Some(99_i64), 1), (Some(100), 0)] {
            let taken = second.map(|it| json!({"cut": 1, "at": it * 1_000_000_000, "pauseMicros": 0}));
            let snapshot = json!({"id": "s", "owner": key("s"), "claim": "db", "size": 1, "bytes": 1, "taken": taken});
            cache.disks.get_mut(&place()).unwrap().snapshots = vec![serde_json::from_value(snapshot).unwrap()];
            assert_eq!(unprotected(&cache).len(), bare, "{second:?}");
        }
    }

    #[test]
    fn what_is_shown_is_what_would_happen() {
        for (annotations, expected, bare) in [
            (json!({}), "erase wait", 1),
            (json!({keys::ON_NODE_LOSS: "failover"}), "erase wait", 1),
            (json!({keys::ON_NODE_LOSS: "failover", keys::STANDBY_EVERY: "1m"}), "erase wait:no-standby-yet", 1),
            (json!({keys::STANDBY_EVERY: "1m"}), "erase wait:no-standby-yet", 1),
            (json!({keys::ON_NODE_LOSS: "recreate", keys::KEEP_DELETED_FOR: "90m"}), "trash:1h30m recreate:5m", 0),
            (json!({keys::KEEP_DELETED_FOR: "3d"}), "trash:until-purged wait", 0),
        ] {
            assert_eq!(cells(json!({"metadata": {"annotations": annotations}})), (expected.to_owned(), bare));
        }
        assert_eq!(cells(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})), ("retain wait".to_owned(), 0));
    }
}
