//! Says what directories hold, and which PVs lead to them. It changes nothing.
//!
//! Another PV's path may cross a disk that hangs, so this runs beside the pool path's queue.

use std::{sync::Arc, time::Duration};

use holdfast_fs::{AliasFinder, Dir, DirSummary, ResolvedPath, find_mounter, summarize};
use holdfast_proto::{PoolPath, RelativePath, rpc, text::printable};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{error::Error, node::NodeState};

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn check_directories(node: &NodeState, call: rpc::Examine) -> Result<rpc::Examined, Error> {
    let path: PoolPath = call.pool_path.parse()?;
    call.directories.iter().try_for_each(|it| it.parse::<RelativePath>().map(drop))?;
    outside_queue(node, path, move |node, pool| {
        let pvs_leading_to = pvs_leading_to(node, pool, &call.directories, &call.others)?;
        let find = |(directory, named_by): (&String, Option<String>)| {
            let mut finding = rpc::Finding { named_by: named_by.unwrap_or_default(), ..Default::default() };
            let found = pool.duplicate()?.descend(directory);
            finding.is_absent = matches!(found, Ok(None));
            if let Ok(Some(dir)) = found {
                let user = call.with_mounts.then(|| find_mounter(&node.host.root, &dir, None)).transpose()?;
                (finding.exists, finding.mounted_by) = (true, user.flatten());
                DirSummary { has_files: finding.has_files, was_copied: finding.was_copied } = summarize(&dir)?;
            }
            Ok(finding)
        };
        Ok(rpc::Examined {
            findings: call.directories.iter().zip(pvs_leading_to).map(find).collect::<Result<_, Error>>()?,
        })
    })
    .await
}

/// One of `others` whose path leads to any of these directories of a pool path.
pub async fn find_pv_leading_to(
    node: &NodeState,
    path: PoolPath,
    directories: Vec<String>,
    others: Vec<rpc::NamedPath>,
) -> Result<Option<String>, Error> {
    if others.is_empty() {
        return Ok(None);
    }
    let first = move |node: &NodeState, pool: &Dir| {
        Ok(pvs_leading_to(node, pool, &directories, &others)?.into_iter().flatten().next())
    };
    outside_queue(node, path, first).await
}

/// Gives the default where the pool path does not exist.
async fn outside_queue<T: Default + Send + 'static>(
    node: &NodeState,
    path: PoolPath,
    look: impl FnOnce(&NodeState, &Dir) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (host, own_path) = (Arc::clone(&node.host), path.clone());
    // In the queue, which notices if this disk is the one that hangs.
    let Some(pool) = node.queue(&path).run(move |_| Ok(ResolvedPath::new(&host.root, &own_path)?.existing()?)).await?
    else {
        return Ok(T::default());
    };
    let own_node = node.clone();
    match timeout(PATIENCE, spawn_blocking(move || look(&own_node, &pool))).await {
        Ok(outcome) => outcome.or(Err(Error::System("start a thread")))?,
        Err(_) => Err(node.lookups.hung(|_| true).map_or(Error::Stalled(path), Error::PathHangs)),
    }
}

/// For each directory, one of `others` that leads to it.
fn pvs_leading_to(
    node: &NodeState,
    pool: &Dir,
    directories: &[String],
    others: &[rpc::NamedPath],
) -> Result<Vec<Option<String>>, Error> {
    let (root, wanted) = (Dir::at(&node.host.root)?, AliasFinder::new(pool, directories)?);
    let mut pvs_leading_to = vec![None; directories.len()];
    for other in others {
        for position in node.lookups.timed(&other.volume, || wanted.reached_by(&root, &other.path))? {
            pvs_leading_to[position].get_or_insert_with(|| printable(&other.volume, 253));
        }
    }
    Ok(pvs_leading_to)
}
