//! What was measured of each class, and its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::chart;
use super::floor::FLOOR;
use super::options::Entrant;
use crate::bench::report::{Samples, Table};

/// The numbers say how many claims were made at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Running,
    Bound(usize),
    Reclaimed(usize),
    Requests(usize),
}

impl Figure {
    fn title(self) -> String {
        match self {
            Self::Running => "Claim and pod to Running".to_owned(),
            Self::Bound(1) => "One claim to Bound".to_owned(),
            Self::Bound(count) => format!("{count} claims to Bound"),
            Self::Reclaimed(1) => "One reclaim".to_owned(),
            Self::Reclaimed(count) => format!("{count} reclaims"),
            Self::Requests(count) => format!("API requests for each of {count} volumes"),
        }
    }

    fn is_time(self) -> bool {
        !matches!(self, Self::Requests(_))
    }
}

pub struct Results {
    classes: Vec<String>,
    samples: BTreeMap<Figure, BTreeMap<String, Samples>>,
    /// By class, the CPU time and the requests of each kind for one volume, in each burst.
    profiles: BTreeMap<String, Vec<BTreeMap<String, f64>>>,
}

impl Results {
    pub fn new(entrants: &[Entrant]) -> Self {
        Self {
            classes: entrants.iter().map(|entrant| entrant.class.clone()).collect(),
            samples: BTreeMap::new(),
            profiles: BTreeMap::new(),
        }
    }

    pub fn of(&mut self, figure: Figure, class: &str) -> &mut Samples {
        self.samples.entry(figure).or_default().entry(class.to_owned()).or_default()
    }

    pub fn add_profile(&mut self, class: &str, requests: BTreeMap<String, f64>) {
        self.profiles.entry(class.to_owned()).or_default().push(requests);
    }

    /// It leaves out the kinds that no class has once in twenty volumes.
    fn profile(&self) -> Table {
        let mean = |class: &String, kind: &String| {
            let bursts = self.profiles.get(class).map_or(&[][..], Vec::as_slice);
            bursts.iter().filter_map(|it| it.get(kind)).fold(0.0, |sum, it| sum + it) / bursts.len().max(1) as f64
        };
        let (kinds, mut table) =
            (BTreeSet::from_iter(self.profiles.values().flatten().flat_map(BTreeMap::keys)), Table::default());
        for kind in kinds.into_iter().filter(|kind| self.classes.iter().any(|class| mean(class, kind) >= 0.05)) {
            self.classes.iter().for_each(|class| table.set(kind, class, format!("{:.2}", mean(class, kind))));
        }
        table
    }

    pub fn svg(&self) -> String {
        let classes: Vec<_> = self.classes.iter().map(String::as_str).collect();
        let groups = self.samples.iter().filter(|(figure, _)| figure.is_time()).map(|(figure, samples)| {
            (figure.title(), classes.iter().map(|class| samples.get(*class)?.median()).collect())
        });
        chart::svg(&classes, &groups.collect::<Vec<_>>())
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut medians, mut spreads, none) = (Table::default(), Table::default(), Samples::default());
        for (figure, samples) in &self.samples {
            let (title, floor) = (figure.title(), samples.get(FLOOR).unwrap_or(&none));
            for class in &self.classes {
                let own = samples.get(class).unwrap_or(&none);
                let text = match (own.median(), floor.median()) {
                    _ if figure.is_time() && class == FLOOR => own.time(),
                    _ if figure.is_time() => own.against(floor),
                    (Some(own), Some(floor)) if class != FLOOR => format!("{own:.1} ({:+.1})", own - floor),
                    (own, _) => own.map(|own| format!("{own:.1}")).unwrap_or_default(),
                };
                medians.set(&title, class, text);
                if figure.is_time() {
                    spreads.set(&title, class, own.spread());
                }
            }
        }
        write!(
            f,
            "{medians}\nMedians, compared with the floor in brackets. A reclaim lasts from the claim's deletion until \
             its PV is gone.\nRequests are those of all clients, Kubernetes's own too, from a claim's creation to its \
             PV's removal, without\nwatches, Leases and health checks.\n\n{spreads}\nThe mean CPU time and requests for each volume of a burst:\n\n{}",
            self.profile()
        )
    }
}
