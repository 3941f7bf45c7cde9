//! Neighbouring releases meet during a rollout. The bytes here are spelt out by field number, and never change.

use holdfast_proto::wire::{self, agent_message::Body, call::Request, reply::Outcome};
use prost::Message;

fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (content, mut bytes) = (parts.concat(), Vec::new());
    prost::encoding::bytes::encode(number.into(), &content, &mut bytes);
    bytes
}

fn text(number: u8, text: &str) -> Vec<u8> {
    field(number, &[text.as_bytes()])
}

fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

/// A field that a later release might add to any message.
fn addition() -> Vec<u8> {
    text(99, "later")
}

fn request(kind: u8, fields: &[&[u8]]) -> Option<Request> {
    let bytes = [number(1, 7), field(kind, &[&fields.concat(), &addition()]), addition()].concat();
    let call = wire::Call::decode(&*bytes).ok().filter(|call| call.id == 7);
    call.and_then(|call| call.request)
}

fn outcome(kind: u8, fields: &[&[u8]]) -> Option<Outcome> {
    let bytes = field(2, &[&number(1, 7), &field(kind, &[&fields.concat(), &addition()])]);
    match wire::AgentMessage::decode(&*bytes).ok()?.body? {
        Body::Reply(wire::Reply { id: 7, outcome }) => outcome,
        _ => None,
    }
}

#[test]
fn calls_of_the_first_release_keep_their_meaning_whatever_is_added() {
    let named = field(1, &[&text(1, "/data"), &text(2, "id")]);
    let disk = Some(wire::DiskRef { pool_path: "/data".into(), id: "id".into() });
    let (volume, volumes) = (text(2, "pv"), vec!["pv".to_owned()]);

    let settle = wire::Settle { disk: disk.clone(), volume: "pv".into(), handed_out: true };
    assert_eq!(request(3, &[&named, &volume, &number(3, 1)]), Some(Request::Settle(settle)));
    let release =
        wire::Release { disk: disk.clone(), volume: "pv".into(), directory: "dir".into(), ..Default::default() };
    assert_eq!(request(4, &[&named, &volume, &text(3, "dir")]), Some(Request::Release(release)));
    let erase = wire::Erase { disk: disk.clone(), volumes: volumes.clone() };
    assert_eq!(request(5, &[&named, &volume]), Some(Request::Erase(erase)));
    assert!(matches!(request(6, &[&text(1, "/data")]), Some(Request::Inspect(it)) if it.pool_path == "/data"));
    assert_eq!(request(7, &[&named, &volume]), Some(Request::Describe(wire::Describe { disk, volumes })));

    let known = field(2, &[&text(1, "id"), &text(2, "/mnt"), &number(3, 1)]);
    let volume = field(1, &[&text(1, "pv"), &text(2, "dir"), &number(3, 9), &text(6, "uid")]);
    let (candidate, rules) = (field(2, &[&text(1, "/data"), &known]), field(3, &[&number(1, 1)]));
    let Some(Request::Create(create)) = request(2, &[&volume, &candidate, &rules, &number(4, 5), &number(6, 7)]) else {
        panic!("it is no Create");
    };
    let (volume, known) = (create.volume.unwrap(), &create.candidates[0].known_disks[0]);
    assert_eq!((&*volume.name, &*volume.directory, volume.bytes, &*volume.claim_uid), ("pv", "dir", 9, "uid"));
    assert_eq!((&*known.id, &*known.mount_point, known.replaceable), ("id", "/mnt", true));
    assert_eq!((create.rules.unwrap().require_mount, create.owner, create.mode), (true, 5, 7));
}

#[test]
fn replies_of_the_first_release_keep_their_meaning_whatever_is_added() {
    assert_eq!(outcome(3, &[]), Some(Outcome::Done(wire::Done {})));
    assert_eq!(outcome(5, &[&number(1, 1)]), Some(Outcome::Released(wire::Released { gone: true, kept: false })));
    let Some(Outcome::Created(made)) = outcome(4, &[&text(1, "/data"), &text(2, "id"), &text(3, "/"), &text(4, "dir")])
    else {
        panic!("it is no Created");
    };
    assert_eq!([made.pool_path, made.disk_id, made.mount_point, made.directory], ["/data", "id", "/", "dir"]);
    let erasure = field(5, &[&text(1, "old")]);
    let Some(Outcome::DiskReport(report)) = outcome(6, &[&text(1, "id"), &erasure, &text(7, "pv"), &text(8, "gone")])
    else {
        panic!("it is no DiskReport");
    };
    assert_eq!(
        [&report.disk_id, &report.erasures[0].volume, &report.volumes[0], &report.missing[0]],
        ["id", "old", "pv", "gone"]
    );
}

#[test]
fn what_only_a_later_release_knows_is_unset_and_breaks_no_stream() {
    assert_eq!(wire::Call::decode(&*[number(1, 7), addition()].concat()), Ok(wire::Call { id: 7, request: None }));
    assert_eq!(wire::AgentMessage::decode(&*addition()), Ok(wire::AgentMessage { body: None }));
    let Some(Outcome::Failure(failure)) = outcome(2, &[&number(1, 99)]) else { panic!("it is no Failure") };
    assert_eq!(failure.kind(), wire::FailureKind::Transient);
}
