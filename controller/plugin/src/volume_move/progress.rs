//! Shows how moves go, until all have ended.

use std::{collections::BTreeMap, time::Duration};

use holdfast_core::{
    model::{Move, MoveObject, MovePhase, MoveStatus},
    settings::duration_text,
};
use holdfast_proto::{ObjectName, text::size};
use kube::Api;

use crate::{
    PluginError,
    api::attempt,
    console::{Gauge, bar, say},
};

const POLL: Duration = Duration::from_millis(100);

pub async fn follow(api: &Api<MoveObject>, mut names: Vec<ObjectName>) -> Result<(), PluginError> {
    let (mut gauge, mut failed) = (Gauge::default(), 0);
    let (mut last_reasons, mut deleted) = (BTreeMap::new(), Vec::new());
    while !names.is_empty() {
        let mut moves: Vec<Move> = Vec::new();
        for name in &names {
            let found = attempt("read the VolumeMove", api.get_opt(name.as_str())).await?.and_then(MoveObject::digest);
            match &found {
                Some(it) => failed += usize::from(matches!(it.status.phase, MovePhase::Cancelled | MovePhase::Failed)),
                None => deleted.push(name.to_string()),
            }
            moves.extend(found);
        }
        for Move { name, spec, status, .. } in moves.iter().filter(|it| !it.status.reason.is_empty()) {
            if last_reasons.insert(name.clone(), status.reason.clone()).as_ref() != Some(&status.reason) {
                gauge.clear();
                say(format!("{}: {}", spec.claim, status.reason));
            }
        }
        moves.retain(|it| !it.status.phase.has_ended());
        let copying = moves.iter().filter(|it| matches!(it.status.phase, MovePhase::PreCopying | MovePhase::Copying));
        let (done, total) = copying.fold((0_u64, 0_u64), |(done, total), it| {
            (done.saturating_add(it.status.bytes), total.saturating_add(it.status.total_bytes.unwrap_or(0)))
        });
        if total > 0 {
            gauge.show(&match figures(moves.iter().map(|it| it.status.stored())) {
                Some(figures) => format!("{} {figures}", bar(done, total, 20)),
                None => format!("{} {} of {}", bar(done, total, 30), size(done), size(total)),
            });
        }
        names = moves.into_iter().map(|it| it.name).collect();
        tokio::time::sleep(POLL * u32::try_from(names.len()).unwrap_or(u32::MAX).min(20)).await;
    }
    gauge.clear();
    match failed {
        _ if !deleted.is_empty() => Err(PluginError::Refused(format!(
            "VolumeMove {} was deleted; `kubectl holdfast volumes -A` shows where the data is",
            deleted.join(" and ")
        ))),
        0 => Ok(()),
        _ => Err(PluginError::Refused(format!(
            "{failed} of the moves were cancelled or have failed; the data is where it was"
        ))),
    }
}

/// The round, what is left and the expected downtime of the moves whose pods still run, as one.
pub fn figures<'a>(moves: impl Iterator<Item = &'a MoveStatus>) -> Option<String> {
    let rounds: Vec<_> =
        moves.filter(|it| it.phase == MovePhase::PreCopying).filter_map(|it| it.rounds.as_ref()).collect();
    let round = rounds.iter().map(|it| it.current).min()?;
    let left = rounds.iter().map(|it| it.left_bytes).fold(0, u64::saturating_add);
    let longest = rounds.iter().try_fold(0, |longest, it| Some(it.downtime_seconds?.max(longest)));
    let downtime =
        longest.map_or("not known yet".to_owned(), |it| format!("about {}", duration_text(Duration::from_secs(it))));
    Some(format!("round {round}, {} left, downtime {downtime}", size(left)))
}

#[cfg(test)]
mod tests {
    use holdfast_core::model::Rounds;

    use super::*;

    #[test]
    fn the_figures_of_several_moves_are_those_of_the_one_furthest_behind() {
        let status = |current, downtime_seconds| MoveStatus {
            phase: MovePhase::PreCopying,
            rounds: Some(Rounds { current, left_bytes: 1 << 20, downtime_seconds, ..Rounds::default() }),
            ..MoveStatus::default()
        };
        let moves = [status(4, Some(2)), status(3, Some(70)), status(1, None)];
        assert_eq!(figures(moves[..2].iter()).unwrap(), "round 3, 2Mi left, downtime about 1m10s");
        assert_eq!(figures(moves.iter()).unwrap(), "round 1, 3Mi left, downtime not known yet");
        assert_eq!(figures([MoveStatus::default()].iter()), None);
    }
}
