//! Generates the messages from `holdfast.proto`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../holdfast.proto");
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(protox::compile(["holdfast.proto"], [".."])?)?)
}
