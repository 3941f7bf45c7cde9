//! What a claim may ask for its volume: more protection, within the bounds that its class has set.

use std::time::Duration;

use holdfast_types::text::quoted;

use super::{Policy, PolicyKey, duration, duration_text, policy::interval};

/// No other policy is a claim's to choose, since each of them steers a privileged step.
pub const WISHES: [PolicyKey; 2] = [PolicyKey::KeepDeletedFor, PolicyKey::StandbyEvery];

/// What comes of one wish. It may be granted in part.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    /// The policy's new value, if it protects better than the present one.
    pub granted: Option<Duration>,
    /// Why the claim does not get all that it asks for. It completes "because".
    pub refusal: Option<String>,
    /// It asks for the data to be kept, and nothing says for how long that may be.
    pub is_in_doubt: bool,
}

impl Ruling {
    fn refused(why: impl Into<String>) -> Self {
        Self { refusal: Some(why.into()), ..Self::default() }
    }
}

impl Policy {
    pub fn rule_on(&self, key: PolicyKey, text: &str) -> Ruling {
        let invalid = |expected| Ruling::refused(format!("{} is not {expected}", quoted(text)));
        match key {
            PolicyKey::KeepDeletedFor => duration(text).map_or_else(
                |expected| Ruling { is_in_doubt: true, ..invalid(expected) },
                |time| self.on_keeping(time),
            ),
            PolicyKey::StandbyEvery => interval(text).map_or_else(invalid, |every| self.on_standby(every)),
            _ => Ruling::refused("only an administrator may set that"),
        }
    }

    fn on_keeping(&self, wanted: Duration) -> Ruling {
        // A doubt hides the volume's own value.
        let present = if self.claim_is_in_doubt { Duration::ZERO } else { self.keep_deleted_for };
        match self.max_keep_deleted_for {
            _ if wanted == present => Ruling::default(),
            _ if wanted < present => less(present),
            None => Ruling { is_in_doubt: true, ..Ruling::refused("the volume has no maxKeepDeletedFor") },
            Some(most) => Ruling {
                granted: Some(wanted.min(most)).filter(|time| *time > self.keep_deleted_for),
                refusal: (wanted > most).then(|| format!("the volume's maxKeepDeletedFor is {}", duration_text(most))),
                is_in_doubt: false,
            },
        }
    }

    fn on_standby(&self, wanted: Duration) -> Ruling {
        let (present, least) = (self.standby_every, self.min_standby_every);
        let is_better = |every: &Duration| !every.is_zero() && (present.is_zero() || *every < present);
        match () {
            () if wanted == present => Ruling::default(),
            () if !is_better(&wanted) => less(present),
            () if least.is_zero() => Ruling::refused("the volume has no minStandbyEvery"),
            () => Ruling {
                granted: Some(wanted.max(least)).filter(is_better),
                refusal: (wanted < least).then(|| format!("the volume's minStandbyEvery is {}", duration_text(least))),
                is_in_doubt: false,
            },
        }
    }
}

fn less(present: Duration) -> Ruling {
    Ruling::refused(format!("that protects less than the volume's {}", duration_text(present)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The granted value, whether anything is refused, and whether there is doubt.
    fn rule(settings: &[(&str, &str)], key: &str, text: &str) -> (Option<String>, bool, bool) {
        let mut policy = Policy::default();
        settings.iter().for_each(|(key, text)| policy.set(PolicyKey::named(key).unwrap(), text).unwrap());
        let Ruling { granted, refusal, is_in_doubt } = policy.rule_on(PolicyKey::named(key).unwrap(), text);
        (granted.map(duration_text), refusal.is_some(), is_in_doubt)
    }

    #[test]
    fn the_time_in_the_trash_only_grows_and_only_up_to_its_bound() {
        let keep = |text| rule(&[("keepDeletedFor", "1h"), ("maxKeepDeletedFor", "72h")], "keepDeletedFor", text);
        assert_eq!(keep("24h"), (Some("24h".into()), false, false));
        assert_eq!(keep("100h"), (Some("72h".into()), true, false));
        assert_eq!(keep("60m"), (None, false, false));
        assert_eq!(keep("0s"), (None, true, false));
        assert_eq!(keep("3d"), (None, true, true));
        assert_eq!(rule(&[], "keepDeletedFor", "1h"), (None, true, true));
        assert_eq!(rule(&[("maxKeepDeletedFor", "0s")], "keepDeletedFor", "1h"), (None, true, false));
    }

    #[test]
    fn a_standby_only_gets_fresher_and_only_down_to_its_bound() {
        let every = |text| rule(&[("standbyEvery", "5m"), ("minStandbyEvery", "30s")], "standbyEvery", text);
        assert_eq!(every("1m"), (Some("1m".into()), false, false));
        assert_eq!(every("1s"), (Some("30s".into()), true, false));
        for text in ["0s", "1h", "often", "10ms"] {
            assert_eq!(every(text), (None, true, false), "{text}");
        }
        assert_eq!(rule(&[("minStandbyEvery", "30s")], "standbyEvery", "1h"), (Some("1h".into()), false, false));
        assert_eq!(rule(&[], "standbyEvery", "1h"), (None, true, false));
    }

    #[test]
    fn no_other_policy_can_be_asked_for() {
        for key in PolicyKey::ALL.into_iter().filter(|key| !WISHES.contains(key)) {
            assert_eq!(rule(&[], key.parameter(), "1h"), (None, true, false), "{key:?}");
        }
    }
}
