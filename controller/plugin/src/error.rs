//! How a command fails.

/// Why a command did not finish.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    /// The kubeconfig is unusable.
    #[error("cannot use the kubeconfig; check KUBECONFIG, --context and the other connection flags")]
    Kubeconfig(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A request failed.
    #[error("cannot {0}: {1}")]
    Api(String, String),
    /// The result could not be printed.
    #[error("cannot write the output")]
    Output(#[source] std::io::Error),
    /// There is no config to check records against.
    #[error("namespace {0} has no valid ConfigMap holdfast-config; install Holdfast, or pass --holdfast-namespace")]
    NoConfig(String),
    /// The note of an interrupted repair is unusable.
    #[error("ConfigMap {0} is damaged, or from a later release; create the PV in it by hand, then delete it")]
    Journal(String),
    /// A name was given that nothing has.
    #[error(
        "no PV or Disk object of Holdfast's names {0}; check the name with `kubectl get pv,disks.holdfast.storage`"
    )]
    Unknown(String),
    /// The disk is not lost.
    #[error("every disk of {0} is present, so there is nothing to forget")]
    Present(String),
    /// The command cannot be carried out, for a reason that the text gives with its fix.
    #[error("{0}")]
    Refused(String),
    /// The plan was not confirmed.
    #[error("nothing was changed; answer y at a terminal, or pass --yes")]
    NotConfirmed,
    /// Some volumes need a person.
    #[error("{0} of the volumes could not be repaired; see above")]
    Left(usize),
    /// `doctor` has found something wrong.
    #[error("{0} of the checks failed; see above")]
    Unhealthy(usize),
    /// A signal has ended the command.
    #[error("interrupted")]
    Interrupted,
}

impl PluginError {
    /// What the process exits with. A wrong command line has 2.
    pub fn exit_code(&self) -> u8 {
        if matches!(self, Self::Interrupted) { 130 } else { 1 }
    }
}
