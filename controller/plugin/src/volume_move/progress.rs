//! Shows how moves go, until all have ended.

use std::{collections::BTreeMap, time::Duration};

use holdfast_core::model::{Move, MoveObject, MovePhase};
use holdfast_proto::{ObjectName, text::size};
use holdfast_view::words::figures;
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
