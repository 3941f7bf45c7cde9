//! What commit d24b753 has made public. A change that breaks its users breaks the build of this file.

use std::{
    collections::HashSet,
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    io,
    str::FromStr,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use holdfast_proto::{
    Backend, DiskId, ERASING_FOLDER, InvalidName, InvalidPath, LEVEL, Leader, LeaderSpec, MAX_MESSAGE_BYTES, NodeName,
    ObjectName, PoolPath, RelativePath, STATE_FOLDER, TOKEN_AUDIENCE, VolumeName,
    fitness::{Misfit, Room, check_file_system, check_identity, choose_backend},
    is_unmounted,
    process::{LogOptions, Readiness, WatchBackoff, backoff, jittered, lock, told_to_stop},
    text::{printable, quoted, size, with_causes},
    wire::{self, KnownDisk, Limit, PoolRules, Space, call::Request, reply::Outcome},
};
use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};

type Checked<T> = Result<T, Misfit>;

const _: fn(u128) -> DiskId = DiskId::from_bits;
const _: fn() -> PoolPath = PoolPath::before_all;
const _: fn(&PoolPath) -> Result<(), InvalidPath> = PoolPath::check_exclusive;
const _: fn(&PoolPath, &PoolPath) -> bool = PoolPath::overlaps;
const _: fn(&PoolPath, &RelativePath) -> String = PoolPath::join;
const _: fn(&PoolPath, &RelativePath, &PoolPath, &RelativePath) -> bool = PoolPath::collides;
const _: fn(&PoolPath, &str) -> Option<RelativePath> = PoolPath::directory_of;
const _: [fn(&RelativePath, &RelativePath) -> bool; 2] = [RelativePath::overlaps, RelativePath::contains];
const _: fn(&RelativePath) -> (Vec<&str>, &str) = RelativePath::split;
const _: fn(&str, &str) -> bool = is_unmounted;

const _: [Backend; 4] = Backend::ALL;
const _: fn(Limit) -> &'static [Backend] = Backend::serving;
const _: fn(Limit) -> Option<Backend> = Backend::named;
const _: fn(Option<Backend>) -> i32 = Backend::code;
const _: fn(Backend) -> bool = Backend::is_loop;
const _: [fn(Backend, u64) -> u64; 2] = [Backend::footprint, Backend::largest_in];
const _: fn(Backend) -> Limit = Limit::from;

const _: fn(&Misfit) -> bool = Misfit::is_lack_of_room;
const _: fn(&PoolPath, &[KnownDisk], Option<&DiskId>, &str) -> Checked<()> = check_identity;
const _: fn(&PoolPath, &PoolRules, &str, &str) -> Checked<()> = check_file_system;
const _: fn(&PoolPath, Limit) -> Checked<Option<Backend>> =
    |path, limit| choose_backend(path, limit, |_: Backend| None);
const _: fn(&PoolRules, Space) -> Room = Room::new;
const _: fn(&Room, Option<Backend>) -> u64 = Room::largest;
const _: fn(&Room, &PoolPath, Option<Backend>) -> Checked<()> =
    |room, path, it| room.admit(path, it, Some(0_u64), 0_u64);
const _: fn(&Room) -> u64 = Room::unheld;

const _: fn(&LogOptions) = LogOptions::install;
const _: fn(&Readiness, bool) = Readiness::set;
const _: fn(u32, Duration, Duration) -> Duration = backoff;
const _: fn(Duration) -> Duration = jittered;
const _: fn(&Mutex<u8>) -> MutexGuard<'_, u8> = lock;
const _: fn(&str) -> String = quoted;
const _: fn(&str, usize) -> String = printable;
const _: fn(&(dyn Error + 'static)) -> String = with_causes;
const _: fn(u64) -> String = size;

const _: (u32, usize) = (LEVEL, MAX_MESSAGE_BYTES);
const _: fn(&Request) -> u32 = Request::level;
const _: fn(u64, Request) -> Result<wire::Call, wire::Failure> = wire::Call::within_limit;
const _: fn(u64, Outcome) -> wire::Reply = wire::Reply::within_limit;

/// Others match these without a wildcard, and build them field by field.
const _: fn(Backend, Misfit, Leader) = |backend, misfit, leader| {
    let (Backend::Project | Backend::Btrfs | Backend::Image | Backend::Block) = backend;
    let (Misfit::DiskMissing { path: _, expected: _, shown: _ }
    | Misfit::NotMounted { path: _, mount_point: _ }
    | Misfit::OnRoot(_)
    | Misfit::Volatile(_, _)
    | Misfit::NoLimit { path: _, backend: _, reason: _ }
    | Misfit::NoRoom { path: _, wanted: _, free: _, held: _, reserve: _ }
    | Misfit::Overcommitted { path: _, wanted: _, promised: _, cap: _ }) = misfit;
    let Leader { metadata, spec: LeaderSpec { address, certificate } } = leader;
    let _: (ObjectMeta, String, String) = (metadata, address, certificate);
};

const _: fn(Request, Outcome, DiskReport) = |request, outcome, report| {
    use {Outcome as O, Request as R};
    let (R::Create(_)
    | R::Settle(_)
    | R::Release(_)
    | R::Erase(_)
    | R::Inspect(_)
    | R::Describe(_)
    | R::Expand(_)
    | R::Adopt(_)
    | R::FindStrays(_)
    | R::Depart(_)
    | R::Arrive(_)
    | R::Send(_)
    | R::Admit(_)
    | R::Abort(_)
    | R::Restore(_)
    | R::Purge(_)) = request;
    let (O::Failure(_)
    | O::Done(_)
    | O::Created(_)
    | O::Released(_)
    | O::DiskReport(_)
    | O::Described(_)
    | O::Strays(_)
    | O::Departure(_)
    | O::Arrival(_)
    | O::Progress(_)) = outcome;
    let DiskReport {
        disk_id: _,
        mount_point: _,
        unwritable: _,
        pending: _,
        erasures: _,
        unreadable_records: _,
        volumes: _,
        missing: _,
        space: _,
        volatile_type: _,
        misplaced: _,
        obstacles: _,
        usage: _,
        volume_faults: _,
        not_exclusive: _,
        transits: _,
        trash: _,
        trash_count: _,
        trash_bytes: _,
    } = report;
};

#[expect(unused_imports, reason = "they only have to exist; compatibility.rs has their meaning")]
use wire::{
    Abort, Admit, Adopt, AgentMessage, Arrival, Arrive, Call, Candidate, Create, Created, Depart, Departure, Describe,
    Described, DiskChanged, DiskRef, DiskReport, Done, Erase, Erasure, Expand, Failure, FailureKind, FindStrays, Hello,
    Inspect, Keep, Obstacle, Progress, Purge, Release, Released, Reply, Restore, Send as _, Settle, Stray, Strays,
    Teardown, Totals, Transit, Trashed, Usage, Volume,
    agent_message::Body,
    controller_client::ControllerClient,
    controller_server::{Controller, ControllerServer},
    pool_rules::Reserve,
};

struct Own {
    metadata: ObjectMeta,
}

holdfast_proto::custom_resource!(Own, "Own", "owns", ClusterResourceScope);

fn check_string<T, E>(text: &str, as_str: fn(&T) -> &str)
where
    T: FromStr<Err = E>
        + TryFrom<String, Error = E>
        + Clone
        + Debug
        + Display
        + Ord
        + Hash
        + Serialize
        + DeserializeOwned,
    E: Error + Eq + Send + Sync,
{
    let parsed: HashSet<T> = [text.parse().ok(), T::try_from(text.to_owned()).ok()].into_iter().flatten().collect();
    assert_eq!(Vec::from_iter(parsed.iter().map(as_str)), [text]);
}

#[test]
fn names_and_constants_keep_their_values() {
    check_string::<_, InvalidName>("node-1", NodeName::as_str);
    check_string::<_, InvalidName>("pvc-1", VolumeName::as_str);
    check_string::<_, InvalidName>("data", ObjectName::as_str);
    check_string::<_, InvalidName>("0123456789abcdef0123456789abcdef", DiskId::as_str);
    check_string::<_, InvalidPath>("/data/pool", PoolPath::as_str);
    check_string::<_, InvalidPath>("shop/db", RelativePath::as_str);
    assert_eq!(
        [TOKEN_AUDIENCE, STATE_FOLDER, ERASING_FOLDER, Leader::NAME, Backend::MOUNT_FOLDER, Backend::PAYLOAD],
        ["holdfast.storage", ".holdfast", "erasing", "holdfast-controller", "mnt", "data"]
    );
    assert_eq!(<Own as k8s_openapi::Resource>::API_VERSION, "holdfast.storage/v1alpha1");
}

const _: fn(Readiness, u16) = |readiness, port| {
    fn serves(_: impl Future<Output = io::Result<()>>) {}
    fn has_traits<O: clap::Args, B: kube::runtime::utils::Backoff + Default, L: kube::Resource + DeserializeOwned>() {}
    serves(readiness.clone().serve(port));
    serves(Readiness::default().serve_with(port, axum::Router::new()));
    serves(told_to_stop());
    has_traits::<LogOptions, WatchBackoff, Leader>();
};
