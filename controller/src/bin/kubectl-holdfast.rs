//! The kubectl plugin's entry point.

use std::process::ExitCode;

use clap::Parser;
use holdfast_controller::plugin::{Plugin, complete_for_kubectl};
use holdfast_proto::text::{printable, with_causes};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match complete_for_kubectl(std::env::args_os()) {
        Some(outcome) => outcome,
        None => Plugin::parse().run().await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&with_causes(&error), 2000));
            ExitCode::from(error.exit_code())
        }
    }
}
