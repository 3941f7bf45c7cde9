//! Runs one benchmark. `integration/bench/run` makes a lab cluster for it and starts this.

use clap::Parser;
use holdfast_integration::bench::Benchmark;

fn main() -> anyhow::Result<()> {
    println!("{}", Benchmark::parse().run()?);
    Ok(())
}
