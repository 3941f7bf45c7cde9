//! What happens to a volume after it is made. Class parameters cannot be edited, so these are copied to
//! annotations on the PV, where an admin can change them.

use std::time::Duration;

use holdfast_types::{rpc, text::quoted};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::SignedDuration};
use strum::{Display, EnumString, VariantNames};

use super::{PolicyKey, choice::choice, known_keys, quantity};
use crate::keys;

/// Who erases a deleted volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum Cleanup {
    #[default]
    HelperPod,
    Agent,
}

/// What becomes of a claim whose volume is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum OnNodeLoss {
    #[default]
    Keep,
    Recreate,
    Failover,
}

/// What a volume does when its node is to be removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum OnNodeRetire {
    #[default]
    Stay,
    Move,
}

/// When autoscalers are told to leave the volume's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum ProtectNode {
    #[default]
    Always,
    WhileInUse,
    Never,
}

/// A century: a grace that no one outlasts, and that no clock overflows on.
pub const ENDLESS: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const SHORTEST_STANDBY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub cleanup: Cleanup,
    /// Zero if a deleted volume is erased at once.
    pub keep_deleted_for: Duration,
    /// The PV says that its claim has, or had, a key which seems to ask for the data to be kept.
    pub claim_is_in_doubt: bool,
    pub on_node_loss: OnNodeLoss,
    pub node_loss_grace: Duration,
    /// Its default depends on `on_node_loss`.
    protect_node: Option<ProtectNode>,
    pub follow_pod: bool,
    pub follow_after: Duration,
    pub follow_max_size: u64,
    /// For how long its pods may be paused for a copy. Zero is never.
    pub max_pause: Duration,
    pub on_node_retire: OnNodeRetire,
    /// How often its standby is brought up to date. Zero if it has none.
    pub standby_every: Duration,
    /// The longest time in the trash that its claim may ask for, if that has been decided.
    pub max_keep_deleted_for: Option<Duration>,
    /// The shortest interval of a standby that its claim may ask for. Zero if it may ask for none.
    pub min_standby_every: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            cleanup: Cleanup::default(),
            keep_deleted_for: Duration::ZERO,
            claim_is_in_doubt: false,
            on_node_loss: OnNodeLoss::default(),
            node_loss_grace: Duration::from_mins(5),
            protect_node: None,
            follow_pod: false,
            follow_after: Duration::from_mins(1),
            follow_max_size: 20 << 30,
            max_pause: Duration::from_secs(2),
            on_node_retire: OnNodeRetire::default(),
            standby_every: Duration::ZERO,
            max_keep_deleted_for: None,
            min_standby_every: Duration::ZERO,
        }
    }
}

impl Policy {
    /// The error says what would do.
    pub fn set(&mut self, setting: PolicyKey, text: &str) -> Result<(), String> {
        match setting {
            PolicyKey::Cleanup => self.cleanup = choice(text)?,
            PolicyKey::KeepDeletedFor => self.keep_deleted_for = duration(text)?,
            PolicyKey::OnNodeLoss => self.on_node_loss = choice(text)?,
            PolicyKey::NodeLossGrace => self.node_loss_grace = duration(text)?,
            PolicyKey::ProtectNode => self.protect_node = Some(choice(text)?),
            PolicyKey::FollowPod => self.follow_pod = text.parse().or(Err("true or false"))?,
            PolicyKey::FollowAfter => self.follow_after = duration(text)?,
            PolicyKey::FollowMaxSize => self.follow_max_size = quantity::bytes(text).or(Err("a size, such as 20Gi"))?,
            PolicyKey::MaxPause => self.max_pause = duration(text)?,
            PolicyKey::OnNodeRetire => self.on_node_retire = choice(text)?,
            PolicyKey::StandbyEvery => self.standby_every = interval(text)?,
            PolicyKey::MaxKeepDeletedFor => self.max_keep_deleted_for = Some(duration(text)?),
            PolicyKey::MinStandbyEvery => self.min_standby_every = interval(text)?,
        }
        Ok(())
    }

    /// For how long a volume that was deleted at `since` stays in the trash, if at all.
    pub fn keep(&self, since: i64) -> Option<rpc::Keep> {
        let seconds = self.keep_deleted_for.as_secs_f64().ceil() as i64;
        let protects_node = self.protect_node() == ProtectNode::Always;
        (seconds > 0).then(|| rpc::Keep { since, until: since.saturating_add(seconds), protects_node })
    }

    /// As [`Self::from_annotations`]. While a key seems to mean `keep-deleted-for` and is not, the data is kept.
    pub fn of_volume(meta: &ObjectMeta) -> (Self, Option<String>) {
        let annotation = |key: &str| meta.annotations.as_ref()?.get(key).map(String::as_str);
        let (mut policy, slip) = Self::from_annotations(annotation);
        policy.claim_is_in_doubt = annotation(keys::KEEP_IN_DOUBT).is_some();
        if policy.claim_is_in_doubt || known_keys::wish_to_keep(known_keys::VOLUME, meta).is_some() {
            policy.keep_deleted_for = ENDLESS;
        }
        (policy, slip)
    }

    /// Also returns what is wrong with the annotations, if anything. A slip gives the value that risks least.
    pub fn from_annotations<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> (Self, Option<String>) {
        let (mut policy, mut slip) = (Self::default(), None);
        for (setting, text) in PolicyKey::ALL.into_iter().filter_map(|it| Some((it, annotation(it.annotation())?))) {
            if let Err(expected) = policy.set(setting, text) {
                slip = Some(format!(
                    "The annotation {} is {}, and must be {expected}",
                    setting.annotation(),
                    quoted(text)
                ));
                match setting {
                    PolicyKey::KeepDeletedFor => policy.keep_deleted_for = ENDLESS,
                    PolicyKey::NodeLossGrace => policy.node_loss_grace = ENDLESS,
                    PolicyKey::ProtectNode => policy.protect_node = Some(ProtectNode::Always),
                    PolicyKey::FollowAfter | PolicyKey::FollowMaxSize => policy.follow_pod = false,
                    PolicyKey::MaxPause => policy.max_pause = Duration::ZERO,
                    // With none, the standby that it has would be erased.
                    PolicyKey::StandbyEvery => policy.standby_every = Duration::from_mins(1),
                    PolicyKey::Cleanup
                    | PolicyKey::OnNodeLoss
                    | PolicyKey::FollowPod
                    | PolicyKey::OnNodeRetire
                    | PolicyKey::MaxKeepDeletedFor
                    | PolicyKey::MinStandbyEvery => {}
                }
            }
        }
        (policy, slip)
    }

    pub fn annotations(&self) -> Vec<(&'static str, String)> {
        PolicyKey::ALL.into_iter().filter_map(|it| Some((it.annotation(), self.text(it)?))).collect()
    }

    /// As [`Self::set`] takes it. A bound that is not set has none.
    pub fn text(&self, setting: PolicyKey) -> Option<String> {
        Some(match setting {
            PolicyKey::Cleanup => self.cleanup.to_string(),
            PolicyKey::KeepDeletedFor => duration_text(self.keep_deleted_for),
            PolicyKey::OnNodeLoss => self.on_node_loss.to_string(),
            PolicyKey::NodeLossGrace => self.grace_text(),
            PolicyKey::ProtectNode => self.protect_node().to_string(),
            PolicyKey::FollowPod => self.follow_pod.to_string(),
            PolicyKey::FollowAfter => duration_text(self.follow_after),
            PolicyKey::FollowMaxSize => quantity::text(self.follow_max_size),
            PolicyKey::MaxPause => duration_text(self.max_pause),
            PolicyKey::OnNodeRetire => self.on_node_retire.to_string(),
            PolicyKey::StandbyEvery => duration_text(self.standby_every),
            PolicyKey::MaxKeepDeletedFor => duration_text(self.max_keep_deleted_for?),
            PolicyKey::MinStandbyEvery => duration_text(Some(self.min_standby_every).filter(|it| !it.is_zero())?),
        })
    }

    pub fn protect_node(&self) -> ProtectNode {
        self.protect_node.unwrap_or(match self.on_node_loss {
            OnNodeLoss::Keep | OnNodeLoss::Failover => ProtectNode::Always,
            OnNodeLoss::Recreate => ProtectNode::WhileInUse,
        })
    }

    pub fn has_standby(&self) -> bool {
        !self.standby_every.is_zero()
    }

    /// Whether its claim is of no more use once its node is lost, until someone acts.
    pub fn waits_after_loss(&self) -> bool {
        match self.on_node_loss {
            OnNodeLoss::Keep => true,
            OnNodeLoss::Recreate => false,
            OnNodeLoss::Failover => !self.has_standby(),
        }
    }

    pub fn grace_text(&self) -> String {
        duration_text(self.node_loss_grace)
    }
}

pub(super) fn interval(text: &str) -> Result<Duration, String> {
    let every = duration(text).ok().filter(|it| it.is_zero() || *it >= SHORTEST_STANDBY_INTERVAL);
    every.ok_or_else(|| "a duration of a second or more, such as 10s or 5m, or 0s for no standby".to_owned())
}

pub fn duration_text(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)).replace(' ', "")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    parsed
        .map(|duration| duration.min(ENDLESS))
        .ok_or_else(|| "a duration in hours, minutes and seconds, such as 90s, 1h30m or 168h".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grace_reads_back_as_it_was_written() {
        for (text, seconds) in [("0s", 0), ("45s", 45), ("5m", 300), ("1h30m", 5400), ("72h", 259_200)] {
            let (policy, slip) = Policy::from_annotations(|key| (key == keys::NODE_LOSS_GRACE).then_some(text));
            assert_eq!((policy.node_loss_grace.as_secs(), policy.grace_text(), slip), (seconds, text.to_owned(), None));
        }
    }

    #[test]
    fn a_slip_never_hastens_a_loss() {
        for text in ["-5m", "1d", "soon", ""] {
            let (policy, slip) = Policy::from_annotations(|_| Some(text));
            assert!(
                slip.is_some() && policy.node_loss_grace == ENDLESS && policy.on_node_loss == OnNodeLoss::Keep,
                "{text}"
            );
            assert_eq!(policy.keep_deleted_for, ENDLESS, "{text}");
        }
    }
}
