//! Decides which snapshots are taken at one instant.

use crate::model::{
    Cache,
    snapshot::{Content, ContentState, Snapshot},
};
use holdfast_types::text::quoted;

/// The members of a group are created together, and need only moments to get their contents.
const PATIENCE_SECONDS: i64 = 60;

/// Each text completes "because".
#[derive(Debug, PartialEq)]
pub enum Members {
    /// Each with its content, in the order of their names.
    All(Vec<(Snapshot, Content)>),
    Incomplete(String),
    Broken(String),
}

/// `now` is in seconds since 1970.
pub fn members(cache: &Cache, snapshot: &Snapshot, content: &Content, now: i64) -> Members {
    let group = match &snapshot.group {
        Ok(None) => return Members::All(vec![(snapshot.clone(), content.clone())]),
        Ok(Some(group)) => group,
        Err(why) => return Members::Broken(why.clone()),
    };
    let (all, name) = (Vec::from_iter(cache.group_of(snapshot)), quoted(&group.name));
    if all.len() > group.size || all.iter().any(|it| it.group != snapshot.group) {
        return Members::Broken(format!(
            "the {} snapshots of group {name} do not all give that as its size; create them again under a group name of their own",
            all.len()
        ));
    }
    let mut members = Vec::new();
    for member in &all {
        match cache.content_of(member) {
            Some(Content { state: ContentState::Failed(why), .. }) => {
                return Members::Broken(format!("snapshot {} of its group has failed. {why}", member.key.name));
            }
            _ if member.terminating => {
                return Members::Broken(format!(
                    "snapshot {} of its group is being deleted; take them all again",
                    member.key.name
                ));
            }
            content => members.extend(content.map(|content| ((*member).clone(), content.clone()))),
        }
    }
    if members.len() == group.size {
        return Members::All(members);
    }
    let why = format!(
        "only {} of the {} snapshots of group {name} are of a Bound claim of Holdfast's",
        members.len(),
        group.size
    );
    match now.saturating_sub(content.created) < PATIENCE_SECONDS {
        true => Members::Incomplete(why),
        false => Members::Broken(format!("{why}; create them all at once, as `kubectl holdfast snapshot` does")),
    }
}
