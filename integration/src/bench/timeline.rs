//! When each claim of one namespace reached each stage of its life, as watches saw it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::rest::{self, Object};

/// For each claim in turn, not for all: a slow provisioner may take minutes over a burst, in any order.
const PATIENCE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// A PV names the claim.
    Provisioned,
    Bound,
    /// The pod with the claim's name runs.
    Running,
    PodGone,
    /// The PV is gone.
    Reclaimed,
}

/// What a provisioner would act on.
pub enum Sighting {
    PendingClaim(Object),
    ReleasedVolume(Object),
}

#[derive(Default)]
struct Record {
    times: HashMap<(Stage, String), Instant>,
    paths: HashMap<String, String>,
    failure: Option<String>,
}

impl Record {
    fn note(&mut self, stage: Stage, claim: &str) {
        self.times.entry((stage, claim.to_owned())).or_insert_with(Instant::now);
    }
}

/// Gets a changed object, and whether it still exists.
type Handler = Box<dyn Fn(&mut Record, Object, bool) + Send + Sync>;

pub struct Timeline {
    record: watch::Receiver<Record>,
    _watches: JoinSet<()>,
}

/// Where a PV's data is on its node.
pub fn path_of(volume: &Object) -> Option<&str> {
    volume.spec["local"]["path"].as_str().or(volume.spec["hostPath"]["path"].as_str())
}

impl Timeline {
    pub async fn open(namespace: &str, sightings: mpsc::UnboundedSender<Sighting>) -> Result<Self> {
        let (writer, record) = watch::channel(Record::default());
        let mut watches = JoinSet::new();
        let mut start = async |path: String, note: Handler| {
            let (version, writer) = (rest::version(&path).await?, writer.clone());
            watches.spawn(async move {
                let seen = |object, exists| writer.send_modify(|record| note(record, object, exists));
                let failure = rest::follow(path, version, seen).await.err();
                writer.send_modify(|record| record.failure = failure.map(|error| format!("{error:#}")));
            });
            anyhow::Ok(())
        };
        let (ours, released) = (namespace.to_owned(), sightings.clone());
        let on_volume = move |record: &mut Record, volume: Object, exists: bool| {
            let claim = &volume.spec["claimRef"];
            let Some(name) = claim["name"].as_str().filter(|_| claim["namespace"] == *ours) else { return };
            record.note(if exists { Stage::Provisioned } else { Stage::Reclaimed }, name);
            record.paths.extend(path_of(&volume).map(|path| (name.to_owned(), path.to_owned())));
            if exists && volume.status["phase"] == "Released" {
                released.send(Sighting::ReleasedVolume(volume)).ok();
            }
        };
        let on_claim = move |record: &mut Record, claim: Object, exists: bool| {
            if claim.status["phase"] == "Bound" {
                record.note(Stage::Bound, &claim.metadata.name);
            } else if exists {
                sightings.send(Sighting::PendingClaim(claim)).ok();
            }
        };
        let on_pod = |record: &mut Record, pod: Object, exists: bool| {
            if !exists {
                record.note(Stage::PodGone, &pod.metadata.name);
            } else if pod.status["phase"] == "Running" {
                record.note(Stage::Running, &pod.metadata.name);
            }
        };
        start(rest::VOLUMES.to_owned(), Box::new(on_volume)).await?;
        start(rest::claims(namespace), Box::new(on_claim)).await?;
        start(rest::pods(namespace), Box::new(on_pod)).await?;
        Ok(Self { record, _watches: watches })
    }

    /// Waits until a claim has reached a stage, and says when it did.
    pub async fn reached(&self, stage: Stage, claim: &str) -> Result<Instant> {
        let (key, mut record) = ((stage, claim.to_owned()), self.record.clone());
        let wait = record.wait_for(|record| record.failure.is_some() || record.times.contains_key(&key));
        let record =
            timeout(PATIENCE, wait).await.with_context(|| format!("claim {claim} never got to {stage:?}"))??;
        match record.times.get(&key) {
            Some(time) => Ok(*time),
            None => bail!("{}", record.failure.as_deref().unwrap_or_default()),
        }
    }

    pub async fn path(&self, claim: &str) -> Result<String> {
        self.reached(Stage::Provisioned, claim).await?;
        let path = self.record.borrow().paths.get(claim).cloned();
        path.with_context(|| format!("the PV of claim {claim} is neither local nor hostPath"))
    }
}
