//! Generates the gRPC code from `holdfast.proto`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=holdfast.proto");
    tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(["holdfast.proto"], ["."])?)?;
    Ok(())
}
