//! An entry of the trash, as a life follows it.

use std::{
    path::PathBuf,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};

use crate::{crash::Stored, plugin};

pub struct Entry {
    pub stored: Stored,
    /// No later than the claim's deletion.
    pub since: Instant,
    /// As the host sees it, once it has been found.
    pub directory: Option<PathBuf>,
    /// The plugin blocks, and the other lives must go on.
    pub command: Option<JoinHandle<Result<String>>>,
}

impl Entry {
    pub fn new(stored: Stored) -> Self {
        Self { stored, since: Instant::now(), directory: None, command: None }
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.directory.as_ref().and_then(|it| it.file_name()).context("it has no name")?.to_string_lossy().into())
    }

    pub fn is_there(&self) -> bool {
        self.directory.as_ref().is_some_and(|directory| directory.exists())
    }

    pub fn is_busy(&self) -> bool {
        self.command.as_ref().is_some_and(|command| !command.is_finished())
    }

    /// Starts the plugin, and gives the error of its last run.
    pub fn run(&mut self, arguments: &[&str]) -> Result<()> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let earlier = self.command.replace(std::thread::spawn(move || {
            let outcome = plugin::run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
            outcome.inspect_err(|_| std::thread::sleep(PAUSE))
        }));
        earlier.map_or(Ok(()), |command| command.join().map_err(|_| anyhow!("the plugin's thread panicked"))?.map(drop))
    }
}

/// An entry's name starts with so much of its volume's.
pub const STEM: usize = 46;

/// After a command that has failed, as it does during many faults.
pub const PAUSE: Duration = Duration::from_secs(2);
