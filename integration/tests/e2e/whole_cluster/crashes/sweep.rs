//! Repeats an operation, and kills a process one step later each time, until it has run out of steps.

use anyhow::{Context, Result, bail, ensure};
use holdfast_integration::Node;
use holdfast_integration::crash::{Audit, Process, Stepper, Steps, election};

use super::site::{Order, Site};

/// More than any operation takes.
const MOST_STEPS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Agent,
    Leader,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Making the first volume of a pool path.
    FirstUse,
    Create,
    /// Making a volume whose claim is deleted while the victim is down.
    Abandon,
    Delete,
}

pub struct Sweep {
    pub victim: Victim,
    pub operation: Operation,
    pub steps: Steps,
    pub node: Node,
    /// Fewer kills than this mean that the trace has missed steps.
    pub at_least: usize,
}

impl Sweep {
    pub fn run(&self, site: &mut Site) -> Result<()> {
        let name = format!("{:?} in {:?}", self.victim, self.operation);
        if self.operation != Operation::FirstUse {
            let _bystander = site.add_settled(self.node, 1)?;
        }
        for nth in 1..MOST_STEPS {
            let Some(call) = self.kill_after(nth, site).with_context(|| format!("{name}, step {nth}"))? else {
                return Ok(());
            };
            println!("{name}: killed after step {nth}, {call:.120}");
        }
        bail!("{name}: the steps do not end")
    }

    /// Gives the step, unless the operation has fewer.
    fn kill_after(&self, nth: usize, site: &mut Site) -> Result<Option<String>> {
        let existing = if self.operation == Operation::Delete { site.add_settled(self.node, 1)?.pop() } else { None };
        let process = match self.victim {
            Victim::Agent => Process::agent(self.node)?,
            Victim::Leader => election::leader()?,
        };
        let stepper = Stepper::after(&process, self.steps, nth)?;
        let order = match existing {
            Some(order) => site.delete(&order).map(|()| order)?,
            None => site.order(self.node)?,
        };
        let step = stepper.wait_halted(|| self.is_done(site, &order))?;
        ensure!(step.is_some() || nth > self.at_least, "the work is done in too few steps:\n{}", stepper.log());

        // To all others, a process that is halted and then killed has been dead all along.
        if self.operation == Operation::Abandon {
            site.delete(&order)?;
            site.wait_claim_gone(&order)?;
        }
        if step.is_some() {
            process.kill_with_pod()?;
        }
        drop(stepper);
        if step.is_some() && self.victim == Victim::Leader {
            election::expire(&process)?;
        }
        self.check_recovery(site, &order)?;
        Ok(step.map(|step| step.call))
    }

    fn is_done(&self, site: &Site, order: &Order) -> Result<bool> {
        if self.operation == Operation::Delete {
            return Ok(Audit::of(&site.pool, &site.ledger)?.is_clean());
        }
        let record = format!("{}/.holdfast/records/{}.json", site.pool.path, order.volume);
        Ok(order.pv()?.is_some() && !self.node.existing(&record)?.is_empty())
    }

    fn check_recovery(&self, site: &mut Site, order: &Order) -> Result<()> {
        match self.operation {
            Operation::FirstUse | Operation::Create => site.fill(order)?,
            // An audit could be clean merely because the successor has not begun. A new volume shows that it has.
            Operation::Abandon => drop(site.add(self.node)?),
            Operation::Delete => {}
        }
        site.wait_settled()?;
        if self.operation == Operation::FirstUse {
            site.delete(order)?;
            site.wait_settled()?;
            self.node.remove_pools(&site.pool.path)?;
        }
        Ok(())
    }
}
