//! Every kind of request has a case.

use super::{compare::block_on, gate, kinds::KINDS, moves, snapshots, standbys, trash, volumes};

#[test]
fn every_request_succeeds_in_some_case() {
    let transcripts = block_on(async {
        [
            volumes::on_the_model().await,
            gate::on_the_model().await,
            trash::on_the_model().await,
            moves::on_the_model().await,
            standbys::on_the_model().await,
            snapshots::on_the_model().await,
        ]
    });
    let has_case = |kind| transcripts.iter().flatten().any(|it| it.has_served(kind));
    let lacking = Vec::from_iter(KINDS.iter().filter(|kind| !has_case(kind)));
    assert!(lacking.is_empty(), "no case has {lacking:?}");
}
