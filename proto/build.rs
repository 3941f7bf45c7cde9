//! Generates the gRPC service for `rpc`, and the released messages with their service for `wire`.

use std::{env, fs, path::Path};

/// The messages that have grown since commit d24b753, or hold one that has.
const GROWN: [&str; 12] = [
    "AgentMessage",
    "Call",
    "Reply",
    "DiskReport",
    "Described",
    "Depart",
    "Create",
    "Candidate",
    "Adopt",
    "Arrive",
    "Send",
    "Progress",
];
/// What they have gained has this number or a higher one, and comes last.
const FIRST_NEW_FIELD: i32 = 30;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=holdfast.proto");
    let mut files = protox::compile(["holdfast.proto"], ["."])?;
    tonic_prost_build::configure().extern_path(".holdfast.v1", "::holdfast_types::rpc").compile_fds(files.clone())?;

    let folder = Path::new(&env::var("OUT_DIR")?).join("wire");
    fs::create_dir_all(&folder)?;
    let mut wire = tonic_prost_build::configure().btree_map(".").out_dir(folder);
    for file in &mut files.file {
        file.message_type.iter_mut().for_each(|it| it.field.retain(|field| field.number() < FIRST_NEW_FIELD));
        let names = file.message_type.iter().map(|it| it.name()).chain(file.enum_type.iter().map(|it| it.name()));
        for name in names.filter(|name| !GROWN.contains(name)) {
            wire = wire.extern_path(format!(".holdfast.v1.{name}"), format!("crate::rpc::{name}"));
        }
    }
    Ok(wire.compile_fds(files)?)
}
