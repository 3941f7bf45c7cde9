//! The life of a volume on a real file system.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::PathBuf,
    time::{Duration, Instant},
};

use holdfast_fs::{Dir, Ownership, ResolvedPath, erase};
use holdfast_types::{DiskId, eligibility::Misfit, rpc};
use nix::unistd::{Gid, Uid};

use crate::*;

struct Node {
    host: tempfile::TempDir,
    agent: Host,
    bytes: u64,
    cache: RecordCache,
    candidate: Candidate,
}

impl Node {
    fn new() -> Self {
        let candidate =
            Candidate { path: "/data/pool".parse().unwrap(), known_disks: Vec::new(), mount_point: String::new() };
        let host = tempfile::tempdir().unwrap();
        Self {
            agent: Host::new(host.path().to_owned(), false),
            bytes: 1,
            host,
            cache: RecordCache::default(),
            candidate,
        }
    }

    fn path(&self, within_pool: &str) -> PathBuf {
        self.host.path().join("data/pool").join(within_pool)
    }

    fn list(&self, within_pool: &str) -> Vec<String> {
        let mut names = Dir::at(&self.path(within_pool)).unwrap().names().unwrap();
        names.sort();
        names
    }

    fn create(&mut self, name: &str, directory: &str) -> Result<rpc::Created, StoreError> {
        let volume =
            rpc::Volume { name: name.into(), directory: directory.into(), bytes: self.bytes, ..Default::default() };
        let new = NewVolume {
            record: volume.try_into().unwrap(),
            // The temporary directory may be on tmpfs.
            rules: rpc::PoolRules { ephemeral: true, ..Default::default() },
            access: Ownership { owner: Uid::effective().as_raw(), group: Gid::effective().as_raw(), mode: 0o2777 },
            limit: rpc::Limit::None,
            parent_mode: None,
            takes_existing: false,
            copy: None,
        };
        create(&self.agent, &mut self.cache, &self.candidate, &new).map(|made| made.created)
    }

    fn disk(&mut self) -> Disk<'_> {
        let path = &self.candidate.path;
        Disk::open(&self.agent, path, &ResolvedPath::new(self.host.path(), path).unwrap(), &mut self.cache)
            .unwrap()
            .unwrap()
    }

    fn settle(&mut self, name: &str, handed_out: bool) {
        self.disk().settle(&name.parse().unwrap(), handed_out).unwrap();
    }

    fn release(&mut self, name: &str, directory: &str) -> Result<Released, StoreError> {
        self.disk().release(&release(name, directory, Instant::now() + Duration::from_secs(600)))
    }
}

fn release(name: &str, directory: &str, deadline: Instant) -> Release {
    let (volume, directory) = (name.parse().unwrap(), directory.parse().unwrap());
    Release {
        volume,
        directory,
        teardown: rpc::Teardown::None,
        ticket: None,
        keep: None,
        permit: None,
        last_claim: None,
        deadline,
    }
}

#[test]
fn a_volume_is_open_and_its_pool_path_closed() {
    let mut node = Node::new();
    node.create("a", "team/a").unwrap();
    let mode = |path| fs::metadata(node.path(path)).unwrap().mode() & 0o7777;
    assert_eq!([mode(""), mode("team"), mode("team/a")], [0o700, 0o700, 0o2777]);
}

#[test]
fn a_request_holds_its_room_until_it_is_settled() {
    let mut node = Node::new();
    node.bytes = Dir::at(node.host.path()).unwrap().space().unwrap().free / 10 * 6;
    node.create("a", "a").unwrap();
    assert!(matches!(node.create("b", "b"), Err(StoreError::Misfit(Misfit::NoRoom { .. }))));
    node.settle("a", true);
    node.create("b", "b").unwrap();
}

#[test]
fn a_repeated_create_finds_the_first_directory_and_its_data() {
    let mut node = Node::new();
    let first = node.create("a", "first").unwrap();
    fs::write(node.path("first/file"), "x").unwrap();
    node.cache = RecordCache::default();
    assert_eq!(node.create("a", "second").unwrap(), first);
    assert_eq!((node.list(""), node.list("first")), (vec![".holdfast".into(), "first".into()], vec!["file".into()]));
}

#[test]
fn no_volume_lies_in_or_above_another() {
    let mut node = Node::new();
    node.create("a", "team/a").unwrap();
    for directory in ["team/a", "team/a/inner", "team"] {
        assert!(matches!(node.create("b", directory), Err(StoreError::Overlap { .. })), "{directory}");
    }
    assert_eq!(node.list(".holdfast/records"), ["a.pending"]);
    node.create("b", "team/b").unwrap();
}

#[test]
fn what_holdfast_did_not_make_is_neither_handed_out_nor_entered() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    fs::create_dir(node.path("theirs")).unwrap();
    fs::set_permissions(node.path("theirs"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("a", node.path("link")).unwrap();
    for directory in ["theirs", "theirs/inner", "link"] {
        assert!(matches!(node.create("b", directory), Err(StoreError::Occupied(_))), "{directory}");
    }
    assert!(node.create("b", "link/inner").unwrap_err().to_string().contains("symlink"));
    assert!(node.list("a").is_empty() && node.list("theirs").is_empty() && node.list(".holdfast/staging").is_empty());
}

#[test]
fn a_directory_that_appears_during_a_crash_is_not_mistaken_for_the_volume() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    fs::rename(node.path("a"), node.path(".holdfast/staging/a")).unwrap();
    fs::create_dir_all(node.path("a/theirs")).unwrap();
    assert!(matches!(node.create("a", "a"), Err(StoreError::Occupied(_))));
    assert_eq!(node.list("a"), ["theirs"]);
    assert!(node.list(".holdfast/records").is_empty());
}

#[test]
fn only_an_empty_volume_that_was_never_handed_out_is_rolled_back() {
    let mut node = Node::new();
    for (name, directory) in [("unused", "deep/down/unused"), ("written", "written"), ("out", "out")] {
        node.create(name, directory).unwrap();
    }
    fs::write(node.path("written/file"), "x").unwrap();
    node.settle("out", true);
    for name in ["unused", "written", "out"] {
        node.settle(name, false);
    }
    assert_eq!(node.list(""), [".holdfast", "out", "written"]);
    assert_eq!(node.list(".holdfast/records"), ["out.json", "written.json"]);
}

#[test]
fn no_empty_directory_is_made_where_a_volume_was() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    node.settle("a", true);
    fs::remove_dir(node.path("a")).unwrap();
    assert!(matches!(node.create("a", "a"), Err(StoreError::DirectoryMissing(_))));
    assert!(!node.path("a").exists());
}

#[test]
fn a_late_release_spares_the_next_volume_of_the_same_path() {
    let mut node = Node::new();
    node.create("old", "team/db").unwrap();
    assert!(matches!(node.release("old", "team/db"), Ok(Released::SetAside)));
    assert_eq!(node.list(""), [".holdfast"]);

    node.create("new", "team/db").unwrap();
    assert!(matches!(node.release("old", "team/db"), Ok(Released::SetAside)));
    erase(&Dir::at(&node.path(".holdfast/erasing")).unwrap(), "old").unwrap();
    assert!(matches!(node.release("old", "team/db"), Ok(Released::Gone)));
    assert!(node.path("team/db").is_dir());
}

#[test]
fn nothing_is_condemned_unless_the_record_agrees() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    node.create("b", "b").unwrap();
    fs::create_dir(node.path("theirs")).unwrap();
    assert!(matches!(node.release("a", "b"), Err(StoreError::WrongDirectory { .. })));
    assert!(matches!(node.release("c", "theirs"), Err(StoreError::NoRecord(_))));
    fs::remove_dir(node.path("a")).unwrap();
    symlink("b", node.path("a")).unwrap();
    assert!(node.release("a", "a").unwrap_err().to_string().contains("symlink"));
    assert_eq!(node.list(""), [".holdfast", "a", "b", "theirs"]);
}

#[test]
fn a_torn_record_is_reported_and_left_alone() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    let record = node.path(".holdfast/records/a.pending");
    fs::write(&record, "{\"vers").unwrap();
    assert!(matches!(node.release("a", "a"), Err(StoreError::Unreadable(_))));
    assert!(matches!(node.create("a", "a"), Err(StoreError::Unreadable(_))));
    assert_eq!(node.disk().records.unreadable().count(), 1);
    assert_eq!(fs::read_to_string(record).unwrap(), "{\"vers");
    node.create("b", "b").unwrap();
}

#[test]
fn a_missing_disk_is_not_taken_for_an_empty_one() {
    let mut node = Node::new();
    let id = DiskId::from_bits(1);
    node.candidate.known_disks.push(rpc::KnownDisk { id: id.to_string(), mount_point: "/".into(), replaceable: false });
    assert!(matches!(node.create("a", "a"), Err(StoreError::Misfit(Misfit::DiskMissing { .. }))));
    let opened = Disk::expect(&node.agent, &node.candidate.path, &id, &mut node.cache);
    assert!(matches!(opened, Err(StoreError::Misfit(Misfit::DiskMissing { .. }))));
    assert_eq!(fs::read_dir(node.host.path()).unwrap().count(), 0);
}

#[test]
fn a_symlink_cannot_lead_a_pool_into_a_system_dir() {
    let mut node = Node::new();
    fs::create_dir(node.host.path().join("etc")).unwrap();
    symlink("/etc", node.host.path().join("data")).unwrap();
    assert!(matches!(node.create("a", "a"), Err(StoreError::BadSymlinkTarget(..))));
}

#[test]
fn a_release_that_was_held_up_too_long_condemns_nothing() {
    let mut node = Node::new();
    node.create("a", "a").unwrap();
    let outcome = node.disk().release(&release("a", "a", Instant::now()));
    assert!(matches!(outcome, Err(StoreError::Expired)) && node.path("a").exists());
}
