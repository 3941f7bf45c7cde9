//! The loop devices and mounts in a pool. Each image volume accounts for one of either.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::stored::{entries, is_image, owner, path};
use crate::config::Pool;
use crate::node::NODES;

/// One line for each that is behind none of `volumes`.
pub(super) fn left_over(pool: &Pool, volumes: &[PersistentVolume]) -> Result<Vec<String>> {
    let inside = format!("{}/", pool.path);
    let mut found = Vec::new();
    // The nodes share the host's loop devices.
    for device in entries(Path::new("/sys/block"))? {
        let file = std::fs::read_to_string(device.join("loop/backing_file")).unwrap_or_default();
        found.extend(file.contains(&inside).then(|| format!("the loop device of {}", file.trim_end())));
    }
    for node in NODES {
        let mounts = node.sh("cut -d ' ' -f 2 /proc/mounts")?;
        found.extend(mounts.lines().filter(|it| it.starts_with(&inside)).map(|it| format!("{node}'s mount at {it}")));
    }
    for pv in volumes.iter().filter(|pv| is_image(pv)) {
        let mount = format!("{}'s mount at {}", owner(pv)?, path(pv)?.trim_end_matches("/data"));
        for own in [format!("/{}.img", pv.name_any()), mount] {
            if let Some(index) = found.iter().position(|it| it.ends_with(&own)) {
                found.remove(index);
            }
        }
    }
    Ok(found.into_iter().map(|it| format!("{it} is behind no PV")).collect())
}
