//! The controller's command line.

use std::process::ExitCode;

use clap::Parser;
use holdfast_proto::{process::LogOptions, text::with_causes};

/// Serves the claims of Holdfast's StorageClasses, and cleans up after them.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    options: holdfast_controller::Options,
    #[command(flatten)]
    logs: LogOptions,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logs.install();
    match holdfast_controller::run(cli.options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}
