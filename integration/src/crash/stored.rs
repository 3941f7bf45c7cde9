//! What was written into a volume, and where that is now.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::lab::{lab, output};
use crate::node::{NODES, Node};

/// From an image volume's directory to what its PV names.
const WITHIN_IMAGE: &str = "/mnt/data";

/// The data that must exist, by the name of its PV.
pub type Ledger = BTreeMap<String, Stored>;

/// A file in a volume, and its checksum.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) node: Node,
    /// As the node sees it.
    file: String,
    /// Only the node sees it then, and after a boot only once the agent has mounted the image again.
    pub(crate) is_in_image: bool,
    pub(crate) sha256: String,
}

impl Stored {
    /// The file's name in its volume.
    pub const FILE: &str = "data";

    /// Writes up to 64 KiB of random bytes into a PV's directory, from outside any pod.
    pub fn write(pv: &PersistentVolume) -> Result<Self> {
        Self::write_sized(pv, fastrand::usize(1..=64 << 10))
    }

    /// Writes this many.
    pub fn write_sized(pv: &PersistentVolume, bytes: usize) -> Result<Self> {
        let empty = Self::reported(pv, String::new())?;
        let sha256 = empty.checksum_after(&format!(r#"head -c {bytes} /dev/urandom >"$file""#))?;
        Ok(Self { sha256, ..empty })
    }

    /// Notes what a pod has written.
    pub(crate) fn reported(pv: &PersistentVolume, sha256: String) -> Result<Self> {
        Ok(Self { node: owner(pv)?, file: format!("{}/{}", path(pv)?, Self::FILE), is_in_image: is_image(pv), sha256 })
    }

    /// The same file, after its volume has moved to where `pv` says.
    pub fn moved(&self, pv: &PersistentVolume) -> Result<Self> {
        Self::reported(pv, self.sha256.clone())
    }

    /// Fails unless the file is as it was written.
    pub fn verify(&self) -> Result<()> {
        ensure!(self.is_intact()?, "{} on {} has another checksum", self.file, self.node);
        Ok(())
    }

    /// Whether the standby that `pv` names first has the file as it was written.
    pub(crate) fn is_in_standby(&self, pv: &PersistentVolume) -> Result<bool> {
        let Some((node, home)) = standbys(pv)?.into_iter().next() else { return Ok(false) };
        let copy = Self { node, file: format!("{home}/kept/data/{}", Self::FILE), is_in_image: false, ..self.clone() };
        copy.is_intact()
    }

    /// Fails if the file cannot be read.
    pub(crate) fn is_intact(&self) -> Result<bool> {
        Ok(self.checksum_after("true")? == self.sha256)
    }

    fn checksum_after(&self, command: &str) -> Result<String> {
        let script = |file: &str| format!(r#"file='{file}'; {command}; exec sha256sum "$file""#);
        let line = if self.is_in_image {
            self.node.sh(&script(&self.file))
        } else {
            output(Command::new("sh").arg("-ec").arg(script(&on_host(self.node, &self.file)?.to_string_lossy())))
        };
        Ok(line?.split(' ').next().unwrap_or_default().to_owned())
    }
}

/// The node and the directory of each standby that a PV names.
pub(super) fn standbys(pv: &PersistentVolume) -> Result<Vec<(Node, String)>> {
    #[derive(serde::Deserialize)]
    struct Named {
        id: String,
        node: String,
        path: String,
    }
    let text = pv.annotations().get("holdfast.storage/standbys").map_or("[]", String::as_str);
    let place = |Named { id, node, path }| {
        let node = NODES.into_iter().find(|it| it.0 == node).context("a standby is on no standing node")?;
        Ok((node, format!("{path}/.holdfast/standbys/{id}")))
    };
    serde_json::from_str::<Vec<Named>>(text)?.into_iter().map(place).collect()
}

pub(super) fn is_image(pv: &PersistentVolume) -> bool {
    pv.annotations().get("holdfast.storage/limit").is_some_and(|limit| limit == "image")
}

pub(super) fn owner(object: &impl ResourceExt) -> Result<Node> {
    let name = object.annotations().get("holdfast.storage/node").map(String::as_str);
    NODES.into_iter().find(|node| name == Some(node.0)).with_context(|| format!("{} is on {name:?}", object.name_any()))
}

pub(super) fn path(pv: &PersistentVolume) -> Result<&str> {
    Ok(&pv.spec.as_ref().and_then(|spec| spec.local.as_ref()).context("the PV is not of type local")?.path)
}

/// Where the host sees a volume's directory.
pub(super) fn directory(pv: &PersistentVolume) -> Result<PathBuf> {
    let path = path(pv)?;
    on_host(owner(pv)?, path.strip_suffix(WITHIN_IMAGE).filter(|_| is_image(pv)).unwrap_or(path))
}

/// Where the host sees a path of a node's root file system, also while the node is off.
pub(crate) fn on_host(node: Node, path: &str) -> Result<PathBuf> {
    static ROOTS: [OnceLock<String>; NODES.len()] = [const { OnceLock::new() }; NODES.len()];
    let (_, known) = NODES.iter().zip(&ROOTS).find(|(other, _)| **other == node).context("not a standing node")?;
    let root = known.get().cloned().map_or_else(|| lab(&["root", node.0]), Ok)?;
    Ok(PathBuf::from(format!("{}{path}", known.get_or_init(|| root))))
}

/// What is in a folder that may be absent.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
