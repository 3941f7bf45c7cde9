//! What commit d24b753 has made public. A change that breaks its users breaks the build of this file.

use std::{error::Error, ffi::OsString};

use holdfast_controller::{
    Options, RunError,
    plugin::{Plugin, PluginError, complete_for_kubectl},
    run,
};

const _: fn(&PluginError) -> u8 = PluginError::exit_code;
const _: fn(OsString) -> Option<Result<(), PluginError>> = |word| complete_for_kubectl([word].into_iter());

const _: fn(Options, Plugin) = |options, plugin| {
    fn fails_with<E: Error + Send + Sync + 'static>(_: impl Future<Output = Result<(), E>>) {}
    fn are_parsed(_: &impl clap::Args, _: &impl clap::Parser) {}
    are_parsed(&options, &plugin);
    fails_with::<RunError>(run(options));
    fails_with::<PluginError>(plugin.run());
};

/// Others match these without a wildcard.
const _: fn(RunError, PluginError) = |run, plugin| {
    let (RunError::NotInCluster(_)
    | RunError::Client(_)
    | RunError::NoImage
    | RunError::Probes(_)
    | RunError::Signals(_)
    | RunError::Serve(_)) = run;
    let (PluginError::Kubeconfig(_)
    | PluginError::Api(_, _)
    | PluginError::Output(_)
    | PluginError::NoConfig(_)
    | PluginError::Journal(_)
    | PluginError::Unknown(_)
    | PluginError::Present(_)
    | PluginError::Refused(_)
    | PluginError::NotConfirmed
    | PluginError::Left(_)
    | PluginError::Unhealthy(_)
    | PluginError::Interrupted) = plugin;
};
