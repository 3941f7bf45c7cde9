//! Says what directories hold, and which PVs lead to them. It changes nothing.
//!
//! Another PV's path may cross a disk that hangs, so this runs beside the pool path's queue.

use std::{sync::Arc, time::Duration};

use holdfast_proto::{PoolPath, RelativePath, rpc, text::printable};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    Agent,
    error::Error,
    fs::{Directories, Folder, Glance, Site, find_user_of, glance},
    host::Host,
};

const PATIENCE: Duration = Duration::from_secs(10);

impl Agent {
    pub(crate) async fn examine(&self, call: rpc::Examine) -> Result<rpc::Examined, Error> {
        let path: PoolPath = call.pool_path.parse()?;
        call.directories.iter().try_for_each(|it| it.parse::<RelativePath>().map(drop))?;
        self.beside_the_queue(path, move |host, pool| {
            let namers = namers(host, pool, &call.directories, &call.others)?;
            let find = |(directory, named_by): (&String, Option<String>)| {
                let mut finding = rpc::Finding { named_by: named_by.unwrap_or_default(), ..Default::default() };
                let open = |folder: Folder, name| folder.open(name).ok().flatten();
                if let Some(folder) = directory.split('/').try_fold(pool.duplicate()?, open) {
                    let user = call.with_mounts.then(|| find_user_of(&host.root, &folder, None)).transpose()?;
                    (finding.exists, finding.mounted_by) = (true, user.flatten());
                    Glance { has_files: finding.has_files, was_copied: finding.was_copied } = glance(&folder)?;
                }
                Ok(finding)
            };
            Ok(rpc::Examined { findings: call.directories.iter().zip(namers).map(find).collect::<Result<_, Error>>()? })
        })
        .await
    }

    /// One of `others` whose path leads to any of these directories of a pool path.
    pub(crate) async fn find_namer(
        &self,
        path: PoolPath,
        directories: Vec<String>,
        others: Vec<rpc::NamedPath>,
    ) -> Result<Option<String>, Error> {
        if others.is_empty() {
            return Ok(None);
        }
        let first = move |host: &Host, pool: &Folder| {
            Ok(namers(host, pool, &directories, &others)?.into_iter().flatten().next())
        };
        self.beside_the_queue(path, first).await
    }

    /// Gives the default where the pool path does not exist.
    async fn beside_the_queue<T: Default + Send + 'static>(
        &self,
        path: PoolPath,
        look: impl FnOnce(&Host, &Folder) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (host, own_path) = (Arc::clone(&self.host), path.clone());
        // In the queue, which notices if this disk is the one that hangs.
        let Some(pool) = self.lane(&path).run(move |_| Ok(Site::find(&host.root, &own_path)?.existing()?)).await?
        else {
            return Ok(T::default());
        };
        let host = Arc::clone(&self.host);
        match timeout(PATIENCE, spawn_blocking(move || look(&host, &pool))).await {
            Ok(outcome) => outcome.or(Err(Error::System("start a thread")))?,
            Err(_) => Err(self.host.lookups.hung(|_| true).map_or(Error::Stalled(path), Error::PathHangs)),
        }
    }
}

/// For each directory, one of `others` that leads to it.
fn namers(
    host: &Host,
    pool: &Folder,
    directories: &[String],
    others: &[rpc::NamedPath],
) -> Result<Vec<Option<String>>, Error> {
    let (root, wanted) = (Folder::at(&host.root)?, Directories::new(pool, directories)?);
    let mut namers = vec![None; directories.len()];
    for other in others {
        for position in host.lookups.timed(&other.volume, || wanted.reached_by(&root, &other.path))? {
            namers[position].get_or_insert_with(|| printable(&other.volume, 253));
        }
    }
    Ok(namers)
}
