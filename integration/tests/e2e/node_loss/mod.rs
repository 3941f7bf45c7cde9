//! Nodes and disks that change under their volumes.

mod protection;
mod records;
mod recreate;
mod repair;
mod states;

use std::process::Command;

use anyhow::Result;
use holdfast_integration::lab::output;
use holdfast_integration::{Claim, Class, Node, Pool, Test, Volume};

/// A class whose volumes count as lost after two seconds.
fn impatient(t: &Test, pool: &Pool, on_node_loss: &str) -> Result<Class> {
    t.class().pool(pool).parameter("nodeLossGrace", "2s").parameter("onNodeLoss", on_node_loss).create()
}

/// A claim with a settled volume, which holds `file` with the word `precious`.
fn filled(t: &Test, name: &str, class: &Class, node: Node) -> Result<(Claim, Volume)> {
    let (claim, volume) = t.claim(name, class).provision(node)?;
    volume.write("file", "precious")?;
    volume.settled_record()?;
    Ok((claim, volume))
}

/// Has a second node show all that is in a pool path, all at once.
fn copy_pool(pool: &Pool, from: Node, to: Node) -> Result<()> {
    let script = r#"cp -a "$0" "$1.copy" && mv -T "$1.copy" "$1""#;
    output(Command::new("sh").args(["-c", script, &from.on_host(&pool.path)?, &to.on_host(&pool.path)?])).map(drop)
}
