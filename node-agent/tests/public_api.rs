//! What commit d24b753 has made public. A change that breaks its users breaks the build of this file.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    error::Error,
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use holdfast_agent::{
    Agent, FsError,
    helper::{HelperError, LINGER, empty, keep_empty},
    link::Link,
    probe::{ProbeError, probe},
};
use holdfast_proto::{
    NodeName, PoolPath,
    process::Readiness,
    wire::{call::Request, reply::Outcome},
};

fn gives<T>(_: impl Future<Output = T>) {}

fn is_error<E: Error + Send + Sync + 'static>(_: &E) {}

const _: fn(&Path, bool) -> Result<Agent, FsError> = Agent::new;
const _: fn(Agent, Option<IpAddr>) -> Agent = Agent::with_pod_ip;
const _: fn(&Path) -> Result<(), HelperError> = empty;
const _: fn(&Path, Duration) -> Result<(), HelperError> = keep_empty;
const _: Duration = LINGER;
const _: fn(&Path) -> Result<(), ProbeError> = probe;

const _: fn(Link, kube::Client, Option<Request>) = |link, client, request| {
    gives::<Infallible>(link.hold(client));
    let Link { node, token_file, agent, readiness } = link;
    gives::<Outcome>(agent.answer(request));
    gives::<PoolPath>(agent.next_change());
    let _: (NodeName, PathBuf, [Agent; 2], Readiness) = (node, token_file, [agent.clone(), agent], readiness);
};

/// Others match these without a wildcard.
const _: fn(HelperError, ProbeError) = |helper, probe| {
    is_error(&helper);
    is_error(&probe);
    match helper {
        HelperError::WrongFolder(path) => drop::<String>(path),
        HelperError::Folder(error) => is_error::<FsError>(&error.clone()),
        HelperError::Left(errors) => drop::<BTreeMap<String, FsError>>(errors),
    }
    match probe {
        ProbeError::Io(path, error) => drop::<(String, io::Error)>((path, error)),
        ProbeError::Mismatch(path) => drop::<String>(path),
    }
};
