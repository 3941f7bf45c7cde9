//! Kills a process in work that is too slow to be repeated for each of its steps in every run.
//!
//! With `HOLDFAST_EVERY_STEP` set it is killed after each step, and otherwise after a few that are spread evenly.

use anyhow::{Context, Result, bail, ensure};
use holdfast_integration::crash::{Process, Stepper, Steps, election};
use holdfast_integration::{NODES, Test, product};

const MOST_STEPS: usize = 300;

pub struct Sweep<V = fn() -> Result<Process>> {
    pub victim: V,
    pub steps: Steps,
    /// Of the short form.
    pub stride: usize,
    /// Fewer steps than this mean that the trace has missed some.
    pub at_least: usize,
}

impl<V: Fn() -> Result<Process>> Sweep<V> {
    /// Does `work` again and again, and kills the victim later each time. The work must complete, and be right.
    pub fn run(&self, t: &Test, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        t.restore_later(product::wait_for_controllers);
        t.restore_later(|| NODES.into_iter().try_for_each(|node| product::wait_for_agent(node).map(drop)));
        let stride = if std::env::var_os("HOLDFAST_EVERY_STEP").is_some() { 1 } else { self.stride };
        for nth in (stride.div_ceil(2)..MOST_STEPS).step_by(stride) {
            let Some(call) = self.kill_after(nth, &work).with_context(|| format!("step {nth}"))? else { return Ok(()) };
            println!("killed after step {nth}, {call:.160}");
        }
        bail!("the steps do not end")
    }

    fn kill_after(&self, nth: usize, work: &(impl Fn(usize) -> Result<()> + Sync)) -> Result<Option<String>> {
        let process = (self.victim)()?;
        let stepper = Stepper::after(&process, self.steps, nth)?;
        std::thread::scope(|scope| {
            let working = scope.spawn(|| work(nth));
            let step = stepper.wait_halted(|| Ok(working.is_finished()))?;
            if step.is_some() {
                process.kill_with_pod()?;
            }
            let log = stepper.log();
            drop(stepper);
            if step.is_some() {
                election::expire(&process)?;
            }
            working.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            ensure!(step.is_some() || nth > self.at_least, "the work is done in too few steps:\n{log}");
            Ok(step.map(|step| step.call))
        })
    }
}
