//! Whose CPU time a burst takes.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::NODES;
use crate::bench::process::Pid;

pub struct Processes(Vec<(&'static str, Pid)>);

impl Processes {
    pub async fn find() -> Result<Self> {
        let mut all = vec![("Holdfast's controller", Pid::leader().await?.0)];
        for name in ["apiserver", "etcd", "controller-manager", "scheduler"] {
            all.push((name, Pid::of_control_plane(name)?));
        }
        for node in NODES {
            all.push(("Holdfast's agents", Pid::agent(node.0).await?));
        }
        Ok(Self(all))
    }

    /// Also gives the milliseconds that each has used meanwhile for each of `count` volumes.
    pub async fn during<T>(
        &self,
        (step, count): (&str, usize),
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, BTreeMap<String, f64>)> {
        let before = self.0.iter().map(|(_, pid)| pid.cpu()).collect::<Result<Vec<_>>>()?;
        let (outcome, mut used) = (work.await?, BTreeMap::new());
        for ((name, pid), before) in self.0.iter().zip(before) {
            let millis = pid.cpu()?.saturating_sub(before).as_secs_f64() * 1000.0;
            *used.entry(format!("CPU ms to {step}: {name}")).or_default() += millis / count as f64;
        }
        Ok((outcome, used))
    }
}
