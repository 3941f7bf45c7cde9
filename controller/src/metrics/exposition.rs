//! The names and labels of the metrics, as docs/reference/metrics.md lists them.

use std::fmt;

use holdfast_core::model::snapshot::SnapshotState;
use holdfast_core::runtime::{
    counters::Counts,
    metric_labels::{Cause, MOVE_PHASES, Operation},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, prometheus_text},
    metrics::{MetricType, counter::ConstCounter},
    registry::Registry,
};
use strum::VariantArray;

use super::gauges::{DiskGauges, Gauges, VolumeGauges};

/// All that one scrape is told.
#[derive(Debug, Default)]
pub struct Exposition {
    /// Absent on a replica that does not lead.
    pub counts: Option<Counts>,
    /// Absent, too, until a new leader has read the cluster.
    pub readings: Option<Gauges>,
}

impl Exposition {
    /// In Prometheus's text format. The library escapes label values.
    pub fn write(self, to: &mut impl fmt::Write) -> fmt::Result {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        prometheus_text::encode(to, &registry)
    }
}

impl Collector for Exposition {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        page.single("holdfast_leader", "1 on the leader, 0 on any other replica.", self.counts.is_some().into())?;
        if let Some(counts) = &self.counts {
            page.counts(counts)?;
        }
        let Some(readings) = &self.readings else { return Ok(()) };
        page.cluster(readings)?;
        page.disks(&readings.disks)?;
        page.volumes(&readings.volumes)
    }
}

/// Each value of a label, with its word.
fn worded<T: VariantArray + Copy + Into<&'static str>>() -> impl Iterator<Item = (T, &'static str)> {
    T::VARIANTS.iter().map(|it| (*it, (*it).into()))
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn counts(&mut self, counts: &Counts) -> fmt::Result {
        self.single("holdfast_config_valid", "0 while the configuration is rejected.", counts.is_config_valid.into())?;

        // Every series starts at zero, or rate() would miss its first event.
        let failures = |operation| {
            worded::<Cause>().map(move |(cause, word)| (word, *counts.failures.get(&(operation, cause)).unwrap_or(&0)))
        };
        let results = worded::<Operation>().flat_map(|(operation, word)| {
            let succeeded = *counts.successes.get(&operation).unwrap_or(&0);
            [("success", succeeded), ("failure", failures(operation).map(|(_, count)| count).sum())]
                .map(|(result, count)| ([("operation", word), ("result", result)], count))
        });
        self.counter("holdfast_operations", "Operations that have succeeded, and attempts that have failed.", results)?;
        let causes = worded::<Operation>().flat_map(|(operation, word)| {
            failures(operation).map(move |(cause, count)| ([("operation", word), ("reason", cause)], count))
        });
        self.counter("holdfast_failures", "Failed attempts, by cause.", causes)?;
        let warnings = counts.warnings.iter().map(|(reason, count)| ([("reason", format!("{reason:?}"))], *count));
        self.counter("holdfast_warnings", "Warning Events.", warnings)?;

        let (name, help) = ("holdfast_operation_duration_seconds", "The time from the first attempt to success.");
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (operation, word) in worded::<Operation>() {
            if let Some(durations) = counts.durations.get(&operation) {
                durations.encode(family.encode_family(&[("operation", word)])?)?;
            }
        }
        Ok(())
    }

    fn cluster(&mut self, it: &Gauges) -> fmt::Result {
        let agents = it.agents.iter().map(|(node, is_attached)| ([("node", node.as_str())], (*is_attached).into()));
        self.gauge("holdfast_agent_connected", "1 if the node's agent is connected.", agents)?;
        self.single("holdfast_claims_pending", "Claims that have a selected node and no PV.", it.claims_pending)?;
        self.single("holdfast_volumes_awaiting_cleanup", "Deleted volumes not yet cleaned up.", it.awaiting_cleanup)?;
        let snapshots =
            worded::<SnapshotState>().map(|(state, word)| ([("state", word)], *it.snapshots.get(&state).unwrap_or(&0)));
        self.gauge("holdfast_snapshots", "Snapshots in each state.", snapshots)?;
        let moves = MOVE_PHASES.map(|phase| ([("phase", format!("{phase:?}"))], *it.moves.get(&phase).unwrap_or(&0)));
        self.gauge("holdfast_moves", "Moves in each phase.", moves)
    }

    fn disks(&mut self, disks: &[DiskGauges]) -> fmt::Result {
        fn labels(disk: &DiskGauges) -> [(&str, &str); 2] {
            [("node", disk.place.node.as_str()), ("pool_path", disk.place.path.as_str())]
        }
        let mut each = |name, help, value: fn(&DiskGauges) -> Option<u64>| {
            self.gauge(name, help, disks.iter().filter_map(|it| Some((labels(it), value(it)?))))
        };
        each("holdfast_disk_size_bytes", "The size of the file system.", |it| Some(it.space?.size))?;
        each("holdfast_disk_free_bytes", "The free space of the file system.", |it| Some(it.space?.free))?;
        each("holdfast_disk_reserved_bytes", "Free space that no claim is offered.", |it| Some(it.space?.reserved))?;
        each("holdfast_disk_requested_bytes", "The sum of the volumes' requests.", |it| Some(it.requested))?;
        each("holdfast_disk_orphans", "Volumes that no PV names.", |it| Some(it.orphans))?;
        each("holdfast_disk_trash_volumes", "Volumes in the trash.", |it| Some(it.trash_volumes))?;
        each("holdfast_disk_trash_bytes", "The size of the trash.", |it| Some(it.trash_bytes))?;
        each("holdfast_disk_snapshots", "Whole snapshots.", |it| Some(it.snapshots))?;
        each("holdfast_disk_snapshot_bytes", "The data in those, whether shared or not.", |it| {
            Some(it.snapshot_bytes)
        })?;
        let states = disks.iter().map(|disk| {
            let [node, path] = labels(disk);
            ([node, path, ("state", disk.state.into())], 1)
        });
        self.gauge("holdfast_disk_state", "1 for the disk's present state.", states)
    }

    fn volumes(&mut self, volumes: &[VolumeGauges]) -> fmt::Result {
        fn labels(volume: &VolumeGauges) -> [(&str, &str); 4] {
            [
                ("namespace", volume.claim.namespace.as_str()),
                ("persistentvolumeclaim", volume.claim.name.as_str()),
                ("persistentvolume", volume.name.as_str()),
                ("node", volume.node.as_str()),
            ]
        }
        let mut each = |name, help, value: fn(&VolumeGauges) -> Option<u64>| {
            self.gauge(name, help, volumes.iter().filter_map(|it| Some((labels(it), value(it)?))))
        };
        each("holdfast_volume_requested_bytes", "The volume's request.", |it| Some(it.requested))?;
        each("holdfast_volume_used_bytes", "What the volume takes of its disk.", |it| Some(it.usage?.bytes))?;
        each("holdfast_volume_used_inodes", "The volume's files and folders.", |it| Some(it.usage?.inodes))?;
        each("holdfast_volume_healthy", "0 if the volume is known to be in trouble.", |it| Some(it.is_healthy.into()))?;
        each("holdfast_volume_limited", "1 if the request is a hard limit.", |it| Some(it.is_limited.into()))?;
        each("holdfast_standby_age_seconds", "How old the instant is that the standby holds.", |it| {
            Some(it.standby.as_ref()?.age_seconds)
        })?;
        each("holdfast_standby_interval_seconds", "The volume's standbyEvery.", |it| {
            Some(it.standby.as_ref()?.every.as_secs())
        })?;
        each("holdfast_standby_whole", "1 if a whole standby is within reach.", |it| {
            Some(it.standby.as_ref()?.is_whole.into())
        })?;
        let standbys = || volumes.iter().filter_map(|it| Some((labels(it), it.standby.as_ref()?)));
        let sent = standbys().map(|(labels, it)| (labels, it.sent_bytes));
        self.counter("holdfast_standby_sent_bytes", "The data that was sent to the standby.", sent)?;
        let (name, help) =
            ("holdfast_standby_pause_seconds", "For how long the pods were paused for the latest instant.");
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let mut pauses = standbys().filter_map(|(labels, it)| Some((labels, it.pause?.as_secs_f64())));
        pauses.try_for_each(|(labels, seconds)| family.encode_family(&labels)?.encode_gauge(&seconds))
    }

    fn single(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&signed(value))
    }

    fn gauge<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&signed(value)))
    }

    /// The library adds `_total` to the name.
    fn counter<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        mut series: impl Iterator<Item = (L, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.try_for_each(|(labels, value)| ConstCounter::new(value).encode(family.encode_family(&labels)?))
    }
}

/// A node may report any figure, and that must not fail the scrape.
fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
