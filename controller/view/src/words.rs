//! The phrases that several commands share.

use std::time::Duration;

use holdfast_core::{
    keys,
    model::{MovePhase, MoveStatus},
    settings::duration_text,
};
use holdfast_types::{NodeName, text::size};
use k8s_openapi::jiff::Timestamp;

/// The time since a moment that is given in seconds since 1970.
pub fn age(since: i64) -> String {
    span(Timestamp::now().as_second().saturating_sub(since))
}

/// A length of time in one unit, or in two while the first is small. A negative one is `0s`.
pub fn span(seconds: i64) -> String {
    const UNITS: [(i64, char); 4] = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    let fits = UNITS.windows(2).find(|pair| seconds >= 2 * pair[0].0);
    let Some(&[(large, large_unit), (small, small_unit)]) = fits else { return format!("{}s", seconds.max(0)) };
    match (seconds / large, seconds % large / small) {
        (whole @ ..10, rest @ 1..) => format!("{whole}{large_unit}{rest}{small_unit}"),
        (whole, _) => format!("{whole}{large_unit}"),
    }
}

/// The command that shows why a component's pods do not run, on one node or on any.
pub fn look_at(namespace: &str, component: &str, node: Option<&NodeName>) -> String {
    let only_there = node.map(|node| format!(" --field-selector spec.nodeName={node}")).unwrap_or_default();
    format!("kubectl -n {namespace} get pods -l {}={component}{only_there}", keys::APP_COMPONENT)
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
