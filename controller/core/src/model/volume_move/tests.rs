use serde_json::{Value, json};

use super::*;
use crate::{
    model::{Read, VolumeCopy},
    testing::fixtures::{assert_whole, read},
};

fn fixture(name: &str) -> Move {
    read::<MoveObject>(&format!("move-{name}")).digest().unwrap()
}

/// As the controller reads it back from the API server.
fn parse(status: Value) -> ParsedStatus {
    let mut object = read::<Value>("move-switching");
    object["status"] = status;
    serde_json::from_value::<MoveObject>(object).unwrap().digest().unwrap().status
}

/// The states of a move that converts its PV, evicts a pod and succeeds, in their order.
fn life() -> Vec<MoveState> {
    let MoveState::Switching { copy, target, switch } = fixture("switching").status.state().clone() else { panic!() };
    vec![
        MoveState::Waiting,
        MoveState::Converting { volume: copy.volume.clone(), switch: switch.clone() },
        MoveState::Rebinding { volume: copy.volume.clone() },
        MoveState::Sealing { copy: copy.clone(), evicted: vec!["pod".to_owned()] },
        MoveState::Copying { copy: copy.clone(), bytes: 3, total_bytes: 8 },
        MoveState::Copied { copy: copy.clone(), target: target.clone() },
        MoveState::Admitting { copy: copy.clone(), target: target.clone(), switch: switch.clone() },
        MoveState::Switching { copy: copy.clone(), target: target.clone(), switch },
        MoveState::Cleaning { copy, target },
        MoveState::Ended(Ending::Moved),
    ]
}

fn copy() -> VolumeCopy {
    let MoveState::Switching { copy, .. } = fixture("switching").status.state().clone() else { panic!() };
    copy
}

#[test]
fn every_state_is_read_back_as_it_was_stored() {
    let cancelling = [false, true].map(|failed| MoveState::Cancelling { copy: copy(), failed });
    let ended = [Ending::AlreadyOn(copy().to), Ending::Cancelled, Ending::Failed].map(MoveState::Ended);
    for state in life().into_iter().chain(cancelling).chain(ended) {
        let stored = MoveStatus::default().with_state(state.clone());
        let parsed = parse(json!(stored));
        assert_eq!((parsed.state(), parsed.stored()), (&state, &stored));
    }
}

#[test]
fn what_earlier_states_have_stored_stays_and_misleads_no_later_one() {
    let mut stored = MoveStatus::default();
    for state in life() {
        stored = stored.with_state(state.clone());
        assert_eq!(parse(json!(stored)).state(), &state);
    }
    assert_eq!((stored.bytes, stored.total_bytes, stored.evicted.len(), stored.admitted), (3, Some(8), 1, true));
    assert!(stored.source.is_some() && stored.target.is_some() && stored.switch.is_none());
}

#[test]
fn a_move_that_began_in_rounds_ends_with_one_and_forgets_an_eviction_that_was_put_off() {
    let (in_use, rounds) = (VolumeCopy { read: Read::Rounds, ..copy() }, Rounds { current: 3, ..Rounds::default() });
    let eviction = Eviction { pods: vec!["pod".to_owned()], decided: 7, stopped: None };
    let copying = MoveState::PreCopying { copy: in_use.clone(), rounds };
    let evicting = MoveState::Evicting { copy: in_use, eviction };
    let last = MoveState::Sealing { copy: VolumeCopy { read: Read::LastRound, ..copy() }, evicted: Vec::new() };
    let mut stored = MoveStatus::default();
    for (state, has_evicted) in
        [(&copying, false), (&evicting, true), (&copying, false), (&evicting, true), (&last, true)]
    {
        stored = stored.with_state(state.clone());
        assert_eq!((parse(json!(stored)).state(), stored.eviction.is_some()), (state, has_evicted));
    }
}

#[test]
fn giving_up_undoes_a_copy_unless_that_is_in_service() {
    let mut stored = MoveStatus::default();
    for state in life() {
        stored = stored.with_state(state.clone());
        let before = parse(json!(stored));
        for (failed, after) in [(false, before.cancel(String::new())), (true, before.fail(String::new()))] {
            let expected = match state.phase() {
                MovePhase::Waiting => MoveState::Ended(Ending::given_up(failed)),
                MovePhase::Cleaning | MovePhase::Succeeded => state.clone(),
                _ => MoveState::Cancelling { copy: copy(), failed },
            };
            assert_eq!(parse(json!(after)).state(), &expected);
            assert_eq!((&after.target, after.admitted), (&stored.target, stored.admitted));
        }
    }
}

#[test]
fn the_statuses_of_d24b753_are_written_back_as_they_were() {
    let [copying, switching, succeeded] = ["copying", "switching", "succeeded"].map(|name| {
        let it = fixture(name);
        let written = it.status.with_state(it.status.state().clone());
        assert_whole(&read::<Value>(&format!("move-{name}"))["status"], &written);
        assert_eq!(written, *it.status.stored());
        it
    });
    let MoveState::Copying { copy, bytes: 128_007, total_bytes: 384_007 } = copying.status.state() else { panic!() };
    assert_eq!((copy.id.to_string().as_str(), copy.read), ("move-4898aaa0-32cc-4d89-bc21-ceea96e40f8e", Read::Sealed));
    assert_eq!((copy.source.node.as_str(), copy.to.as_str()), ("node-1", "node-2"));
    assert!(matches!(switching.status.state(), MoveState::Switching { .. }));
    assert_eq!(succeeded.status.state(), &MoveState::Ended(Ending::Moved));
}

#[test]
fn a_damaged_status_is_unreadable_and_says_why() {
    for (change, why) in [
        (json!({"volume": null}), "no `volume`"),
        (json!({"source": null}), "no `source`"),
        (json!({"to": null}), "no `to`"),
        (json!({"target": null}), "no `target`"),
        (json!({"switch": null}), "no `switch`"),
        (json!({"to": "node-3"}), "`target` is not on the node"),
        (json!({"phase": "Waiting", "admitted": false, "volume": null}), "no `volume`"),
        (json!({"phase": "Copying", "admitted": false, "switch": null, "source": null}), "no `source`"),
        (json!({"phase": "Copied", "admitted": false, "switch": null, "target": null}), "no `target`"),
        (json!({"phase": "Copied", "switch": null}), "`admitted` contradicts"),
        (json!({"phase": "Cleaning", "switch": null, "admitted": false}), "`admitted` contradicts"),
        (json!({"phase": "Cancelling"}), "`switch` contradicts"),
        (json!({"phase": "Cancelling", "switch": null, "source": null}), "no `source`"),
        (json!({"phase": "Unreadable"}), "its phase is not"),
        (json!({"phase": "Thinking"}), "Thinking"),
        (json!({"phase": "PreCopying", "admitted": false, "switch": null}), "no `rounds`"),
        (json!({"phase": "Evicting", "admitted": false, "switch": null}), "no `eviction`"),
        (json!({"bytes": "many"}), "does not parse"),
    ] {
        let mut status = read::<Value>("move-switching")["status"].take();
        status.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let parsed = parse(status);
        assert_eq!((parsed.state(), parsed.phase), (&MoveState::Unreadable, MovePhase::Unreadable), "{change}");
        assert!(parsed.reason.contains(why), "{change}: {}", parsed.reason);
        assert_eq!(parsed.cancel(String::new()), *parsed.stored());
    }
}

#[test]
fn a_damaged_status_still_protects_what_it_names() {
    let mut status = read::<Value>("move-switching")["status"].take();
    status["target"].take();
    let parsed = parse(status);
    assert!(!parsed.phase.has_ended() && parsed.phase.needs_target_node());
    assert_eq!((&parsed.volume, &parsed.to), (&Some(copy().volume), &Some(copy().to)));
}
