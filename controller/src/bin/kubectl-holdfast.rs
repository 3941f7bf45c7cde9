//! The kubectl plugin's entry point.

use std::process::ExitCode;

use clap::Parser;
use holdfast_controller::plugin::Plugin;
use holdfast_proto::text::{printable, with_causes};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Plugin::parse().run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&with_causes(&error), 2000));
            ExitCode::FAILURE
        }
    }
}
