//! What the agent remembers of standbys from one cut to the next. Without it, the next cut compares every byte.

mod reception;
mod source;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use holdfast_copy::{CopyError, Mirrors};
use holdfast_proto::{VolumeName, process::lock, rpc};

pub use self::{
    reception::{Reception, Recipient},
    source::{Mirrored, Source, Step},
};
use crate::transfers::Slots;

#[derive(Default)]
pub struct Standbys {
    /// By the ID of each of their mirrors.
    sources: Mutex<BTreeMap<VolumeName, Arc<Source>>>,
    /// By the ID of their first standby.
    pub receptions: Slots<Reception>,
    /// By standby, what its kept copy has of the incoming one.
    kept: Mutex<BTreeMap<VolumeName, Mirrors>>,
}

impl Standbys {
    /// The source of just these mirrors. Any other that has one of them is ended.
    pub async fn source_of(&self, members: Vec<Mirrored>) -> Result<Arc<Source>, CopyError> {
        let first = members.first().and_then(|it| lock(&self.sources).get(&it.new.id).cloned());
        if let Some(source) = first.filter(|source| source.members == members) {
            return Ok(source);
        }
        for member in &members {
            self.end(&member.new.id).await?;
        }
        let source = Arc::new(Source::new(members));
        lock(&self.sources).extend(source.members.iter().map(|it| (it.new.id.clone(), Arc::clone(&source))));
        Ok(source)
    }

    /// The rules of each mirror's pool, as the latest call had them.
    pub fn rules(&self) -> BTreeMap<VolumeName, rpc::PoolRules> {
        lock(&self.sources).values().flat_map(|it| &it.members).map(|it| (it.new.id.clone(), it.rules)).collect()
    }

    /// How many sources have a step under way.
    pub fn sending(&self) -> usize {
        let sources = lock(&self.sources);
        let is_first = |id: &VolumeName, source: &Source| source.members.first().is_some_and(|it| it.new.id == *id);
        sources.iter().filter(|(id, source)| is_first(id, source) && source.is_running()).count()
    }

    /// Stops the rounds of the group that has this standby or mirror.
    pub async fn end(&self, id: &VolumeName) -> Result<(), CopyError> {
        for first in self.receptions.tickets(|it| it.members.iter().any(|member| member.location.ticket == *id)) {
            self.receptions.end(&first).await?;
        }
        let Some(source) = lock(&self.sources).get(id).cloned() else { return Ok(()) };
        source.halt().await?;
        lock(&self.sources).retain(|_, other| !Arc::ptr_eq(other, &source));
        drop_beside(source);
        Ok(())
    }

    pub fn forget_kept(&self, id: &VolumeName) {
        lock(&self.kept).remove(id);
    }

    /// Closes the files that are no longer worth keeping a disk busy for.
    pub fn sweep(&self) {
        self.receptions.sweep();
        let sources = lock(&self.sources);
        for source in sources.values().filter(|source| source.has_kept_files_open_long_enough()) {
            let source = Arc::clone(source);
            tokio::task::spawn_blocking(move || source.close_files());
        }
    }
}

/// To close its reflinks frees their blocks, which waits for the disk.
fn drop_beside(source: Arc<Source>) {
    tokio::task::spawn_blocking(move || drop(source));
}
