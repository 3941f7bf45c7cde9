//! A standby on a disk, and what agents have in memory while they send and receive one.

use holdfast_types::{VolumeName, rpc};

pub struct Standby {
    pub volume: rpc::Volume,
    pub source_node: String,
    pub source_disk: String,
    pub totals: rpc::Totals,
    pub reserved: u64,
    pub stage: Stage,
}

/// The files of one instant.
#[derive(Clone, Copy)]
pub struct Generation {
    pub cut: rpc::Cut,
    pub writes: u32,
}

/// Which instant each of a standby's two copies holds.
#[derive(Clone, Copy)]
pub enum Stage {
    Receiving {
        kept: Option<Generation>,
    },
    /// Others of its group may not have the new one yet.
    Received {
        kept: Option<Generation>,
        incoming: Generation,
    },
    /// All have it, and the kept copy does not.
    Keeping(Generation),
    Level(Generation),
}

/// The mirrors of one group, on the volumes' node.
#[derive(Clone)]
pub struct Source {
    pub mirrors: Vec<rpc::Mirror>,
    pub certificate: Vec<u8>,
    /// The attempt that is levelled, and has no cut yet.
    pub levelled: Option<u64>,
    /// The latest cut, with each volume's writes, for as long as the mirrors hold it.
    pub held: Option<(rpc::Cut, Vec<u32>)>,
    /// The pods that ran during that cut, and were not paused.
    pub unpaused: Vec<String>,
    pub last_sent: u64,
    /// The latest step that has ended, and its answer.
    pub ended: Option<(rpc::SendStandbys, rpc::StandbyProgress)>,
}

/// The standbys of one group, while they wait for a cut.
#[derive(Clone)]
pub struct Reception {
    pub ids: Vec<VolumeName>,
    pub cut: rpc::Cut,
    /// Its certificate.
    pub sender: Vec<u8>,
    pub arrival: rpc::StandbyArrival,
    /// How many of them have it.
    pub received: usize,
}

impl Stage {
    pub fn kept(self) -> Option<Generation> {
        match self {
            Self::Receiving { kept } | Self::Received { kept, .. } => kept,
            Self::Keeping(_) => None,
            Self::Level(both) => Some(both),
        }
    }

    pub fn incoming(self) -> Option<Generation> {
        match self {
            Self::Receiving { .. } => None,
            Self::Received { incoming, .. } | Self::Keeping(incoming) | Self::Level(incoming) => Some(incoming),
        }
    }

    /// The generation that its whole group has.
    pub fn whole(self) -> Option<Generation> {
        if let Self::Keeping(incoming) = self { Some(incoming) } else { self.kept() }
    }

    pub fn next(self) -> Option<Generation> {
        if let Self::Received { incoming, .. } = self { Some(incoming) } else { None }
    }

    /// Brings the kept copy level, if the incoming one holds one of these cuts or is the only whole one.
    pub fn keep(&mut self, agreed: &[u64]) {
        match *self {
            Self::Received { incoming, .. } if agreed.contains(&incoming.cut.id) => *self = Self::Level(incoming),
            Self::Keeping(incoming) => *self = Self::Level(incoming),
            _ => {}
        }
    }

    /// Takes away a copy that holds this cut. Of two, the incoming one stays.
    pub fn take(&mut self, cut: u64) -> Option<Generation> {
        let [kept, incoming] = [self.kept(), self.incoming()].map(|it| it.filter(|it| it.cut.id == cut));
        *self = match (*self, kept, incoming) {
            (_, None, None) => return None,
            (Self::Level(both), ..) => Self::Keeping(both),
            (Self::Received { incoming, .. }, Some(_), _) => Self::Received { kept: None, incoming },
            (other, None, _) => Self::Receiving { kept: other.kept() },
            _ => Self::Receiving { kept: None },
        };
        kept.or(incoming)
    }
}

impl Standby {
    pub fn promised(&self) -> u64 {
        if self.volume.provisioner.is_empty() { self.reserved } else { 0 }
    }

    pub fn listed(&self, id: &VolumeName) -> rpc::Standby {
        let rpc::Volume { name, claim_namespace, claim_name, claim_uid, .. } = self.volume.clone();
        rpc::Standby {
            id: id.to_string(),
            volume: Some(rpc::Volume { name, claim_namespace, claim_name, claim_uid, ..Default::default() }),
            source_node: self.source_node.clone(),
            source_disk: self.source_disk.clone(),
            totals: Some(self.totals),
            whole: self.stage.whole().map(|it| it.cut),
            next: self.stage.next().map(|it| it.cut),
        }
    }
}
