//! Keeps a call from an agent that would ignore one of its fields, and so do something else.

use crate::rpc::{self, call::Request, permit::Call};

/// The level of this release's agent.
pub const LEVEL: u32 = 6;

impl Request {
    /// The lowest level of an agent that may be sent this.
    pub fn level(&self) -> u32 {
        let is_guest = |rules: &Option<rpc::PoolRules>| rules.is_some_and(|rules| rules.guest);
        let names_mount = |call: &rpc::Create| {
            [call]
                .into_iter()
                .chain(&call.companions)
                .flat_map(|it| &it.candidates)
                .any(|it| !it.mount_point.is_empty())
        };
        u32::from(match self {
            Self::SendStandbys(_)
            | Self::ReceiveStandbys(_)
            | Self::Arrive(rpc::Arrive { standby: Some(_), .. })
            | Self::Permit(rpc::Permit { call: Some(Call::DiscardStandby(_)), .. }) => return 6,
            Self::Depart(rpc::Depart { in_rounds: true, .. })
            | Self::DepartInUse(rpc::Depart { in_rounds: true, .. })
            | Self::Arrive(rpc::Arrive { in_rounds: true, .. }) => return 5,
            Self::TakeSnapshots(_)
            | Self::Depart(rpc::Depart { from_snapshot: true, .. } | rpc::Depart { must_rest: true, .. })
            | Self::Permit(rpc::Permit { call: Some(Call::DiscardSnapshot(_) | Call::RollBack(_)), .. }) => return 4,
            Self::Create(call) | Self::Arrive(rpc::Arrive { create: Some(call), .. }) if names_mount(call) => return 3,
            Self::DepartInUse(_) | Self::Permit(_) | Self::Examine(_) | Self::Amend(_) | Self::Reattach(_) => return 2,
            Self::Create(call) => [call].into_iter().chain(&call.companions).any(|it| is_guest(&it.rules)),
            Self::Release(call) => call.teardown != 0 || !call.ticket.is_empty() || call.keep.is_some(),
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_would_erase_regardless_gets_no_release_with_a_ticket_or_a_keep() {
        let level = |call| Request::Release(call).level();
        assert_eq!(level(rpc::Release::default()), 0);
        assert_eq!(level(rpc::Release { ticket: "move".into(), ..Default::default() }), 1);
        assert_eq!(level(rpc::Release { keep: Some(rpc::Keep::default()), ..Default::default() }), 1);
    }
}
