//! What a team can do with the rights of one namespace, and what it cannot.

mod interrupted;
mod isolation;
mod policies;
mod restore;
mod rights;

use anyhow::{Context, Result};
use holdfast_integration::{Claim, Class, ClassDraft, Pool, SHARED_NODE, Test};
use serde_json::Value;

fn keeping<'t>(t: &'t Test, pool: &Pool) -> ClassDraft<'t> {
    t.class().pool(pool).parameter("keepDeletedFor", "1h").parameter("cleanup", "agent")
}

/// A claim whose volume has `file`, with the claim's name in it.
fn with_data(t: &Test, class: &Class, namespace: &str, name: &str) -> Result<Claim> {
    let (claim, volume) = t.claim(name, class).within(namespace).provision(SHARED_NODE)?;
    volume.write("file", name).map(|()| claim)
}

fn discard(claim: &Claim) -> Result<()> {
    let volume = claim.volume()?;
    claim.delete()?;
    volume.wait_gone()
}

fn text<'a>(row: &'a Value, field: &str) -> Result<&'a str> {
    row[field].as_str().with_context(|| format!("{row} has no {field}"))
}
