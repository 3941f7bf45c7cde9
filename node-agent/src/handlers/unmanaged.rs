//! Finds the directories in another provisioner's base path that have no record. It changes nothing.

use std::{collections::BTreeSet, sync::Arc};

use holdfast_fs::{Dir, FsError, ResolvedPath, sample};
use holdfast_proto::{RelativePath, STATE_FOLDER, rpc};
use holdfast_store::Disk;
use tokio::task::spawn_blocking;

use crate::{error::Error, node::NodeState};

const MAX_LISTED: usize = 1000;
/// Shared among the directories, so that the call is quick however much they hold.
const MAX_SAMPLED_ENTRIES: usize = 20_000;

struct Search {
    recorded: BTreeSet<String>,
    /// The directories above the directories that records or PVs name.
    parents: BTreeSet<String>,
    found: Vec<String>,
}

pub async fn find_unmanaged(node: &NodeState, call: rpc::FindStrays) -> Result<rpc::Strays, Error> {
    let (host, queue) = (Arc::clone(&node.host), node.queue(&call.pool_path.parse()?));
    let path = queue.path.clone();
    let look = queue.run(move |cache| {
        let resolved = ResolvedPath::new(&host.root, &path)?;
        let disk = Disk::open(&host, &path, &resolved, cache)?;
        Ok((resolved.existing()?, disk.iter().flat_map(Disk::recorded_directories).map(ToString::to_string).collect()))
    });
    let (Some(root), recorded) = look.await? else { return Ok(rpc::Strays::default()) };
    let unmanaged = spawn_blocking(move || find(&root, recorded, &call.sought)).await;
    Ok(rpc::Strays { strays: unmanaged.or(Err(Error::System("start a thread")))?? })
}

fn find(root: &Dir, recorded: BTreeSet<String>, sought: &[String]) -> Result<Vec<rpc::Stray>, FsError> {
    let above = |path: &String| path.match_indices('/').map(|(at, _)| path[..at].to_owned()).collect::<Vec<_>>();
    let parents = recorded.iter().chain(sought).flat_map(above).collect();
    let mut search = Search { recorded, parents, found: Vec::new() };
    search.look_into(root, "")?;
    search.found.sort_by_cached_key(|directory| (!sought.contains(directory), directory.clone()));
    search.found.truncate(MAX_LISTED);

    let share = MAX_SAMPLED_ENTRIES / search.found.len().max(1);
    let describe = |directory: String| {
        let dir = root.duplicate().ok()?.descend(&directory).ok()??;
        let (usage, changed) = sample(dir, share);
        Some(rpc::Stray { directory, entries: usage.inodes.saturating_sub(1), bytes: usage.bytes, changed })
    };
    Ok(search.found.into_iter().filter_map(describe).collect())
}

impl Search {
    fn look_into(&mut self, dir: &Dir, prefix: &str) -> Result<(), FsError> {
        for name in dir.names()? {
            let directory = format!("{prefix}{name}");
            if self.recorded.contains(&directory) || directory.parse::<RelativePath>().is_err() {
                continue;
            }
            // Files, symlinks, mounts and other pool paths are no volumes.
            match dir.open(&name).ok().flatten() {
                Some(inner) if inner.has(STATE_FOLDER)? => {}
                Some(inner) if self.parents.contains(&directory) => self.look_into(&inner, &format!("{directory}/"))?,
                Some(_) => self.found.push(directory),
                None => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dirs_above_known_directories_are_looked_into() {
        let root = tempfile::tempdir().unwrap();
        for path in
            [".holdfast/records", "leaked/inner", "shop/db/files", "shop/old", "team/sought", "nested/.holdfast"]
        {
            std::fs::create_dir_all(root.path().join(path)).unwrap();
        }
        let unmanaged = find(&Dir::at(root.path()).unwrap(), ["shop/db".into()].into(), &["team/sought".into()]);
        let found: Vec<_> = unmanaged.unwrap().into_iter().map(|it| (it.directory, it.entries)).collect();
        assert_eq!(found, [("team/sought".into(), 0), ("leaked".into(), 1), ("shop/old".into(), 0)]);
    }
}
