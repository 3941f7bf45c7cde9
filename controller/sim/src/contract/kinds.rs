//! The kinds of request. A new one does not compile until it is listed here.

use holdfast_types::rpc::{
    Amend, Arrive, Depart, Permit, SendStandbys, StandbyRef, amend::Change, call::Request, permit::Call,
};

macro_rules! kinds {
    ($($kind:literal: $pattern:pat,)+) => {
        pub const KINDS: &[&str] = &[$($kind),+];

        pub fn kind_of(request: &Request) -> &'static str {
            match request {
                $($pattern => $kind,)+
                Request::Release(_) | Request::Purge(_) | Request::Abort(_) => panic!("it has not passed the gate"),
                Request::Permit(Permit { call: None, .. }) | Request::Amend(Amend { change: None, .. }) => {
                    panic!("it is malformed")
                }
            }
        }
    };
}

kinds! {
    "Inspect": Request::Inspect(_),
    "Describe": Request::Describe(_),
    "FindStrays": Request::FindStrays(_),
    "Examine": Request::Examine(_),
    "Create": Request::Create(_),
    "Settle": Request::Settle(_),
    "Expand": Request::Expand(_),
    "Adopt": Request::Adopt(_),
    "Reattach": Request::Reattach(_),
    "Erase": Request::Erase(_),
    "Restore": Request::Restore(_),
    "Permit to release": Request::Permit(Permit { call: Some(Call::Release(_)), .. }),
    "Permit to purge": Request::Permit(Permit { call: Some(Call::Purge(_)), .. }),
    "Permit to settle": Request::Permit(Permit { call: Some(Call::Settle(_)), .. }),
    "Permit to abort": Request::Permit(Permit { call: Some(Call::Abort(_)), .. }),
    "Permit to discard": Request::Permit(Permit { call: Some(Call::DiscardSnapshot(_)), .. }),
    "Permit to roll back": Request::Permit(Permit { call: Some(Call::RollBack(_)), .. }),
    "TakeSnapshots": Request::TakeSnapshots(_),
    "Amend to rebind": Request::Amend(Amend { change: Some(Change::Rebind(_)), .. }),
    "Amend to put back": Request::Amend(Amend { change: Some(Change::PutBack(_)), .. }),
    "Amend to mark": Request::Amend(Amend { change: Some(Change::MarkOldCopy(_)), .. }),
    "Amend to drop": Request::Amend(Amend { change: Some(Change::DropRecord(_)), .. }),
    "Depart for rounds": Request::Depart(Depart { in_rounds: true, seal: false, .. }),
    "Depart for a last round": Request::Depart(Depart { in_rounds: true, .. }),
    "Depart for a move": Request::Depart(Depart { seal: true, .. }),
    "Depart for a restore": Request::Depart(Depart { seal: false, from_snapshot: true, .. }),
    "Depart for a clone": Request::Depart(Depart { seal: false, .. }),
    "DepartInUse": Request::DepartInUse(_),
    "SendStandbys to send": Request::SendStandbys(SendStandbys { arrival: Some(_), .. }),
    "SendStandbys to cut": Request::SendStandbys(_),
    "ReceiveStandbys": Request::ReceiveStandbys(_),
    "Permit to discard a standby": Request::Permit(Permit { call: Some(Call::DiscardStandby(_)), .. }),
    "Arrive for a failover": Request::Arrive(Arrive { standby: Some(StandbyRef { cut: Some(_), .. }), .. }),
    "Arrive from a standby": Request::Arrive(Arrive { standby: Some(_), .. }),
    "Arrive": Request::Arrive(_),
    "Send": Request::Send(_),
    "Admit": Request::Admit(_),
}
