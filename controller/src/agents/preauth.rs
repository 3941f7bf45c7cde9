//! Counts the connections that have not yet shown an agent's token. Anyone in the cluster can open one.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use holdfast_proto::process::lock;

/// An agent needs one, but many agents can stand behind one translated address.
const MAX_PER_ADDRESS: usize = 256;
/// From here on an address gets no more than an agent needs, so a few that flood leave room for 5,000 agents.
const CROWD: usize = 1024;
const MAX_PER_ADDRESS_IN_A_CROWD: usize = 2;
const MAX_WAITING: usize = 8192;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Full {
    #[error("it has reached its limit of {0} connections that have not authenticated")]
    Address(usize),
    #[error("the limit of {MAX_WAITING} connections that have not authenticated is reached")]
    Preauth,
}

#[derive(Clone, Default)]
pub struct Preauth(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    total: usize,
    by_address: BTreeMap<IpAddr, usize>,
}

/// One connection. It counts as waiting until it is admitted or dropped.
pub struct Unauthenticated {
    pub address: IpAddr,
    preauth: Preauth,
    is_waiting: AtomicBool,
    admissions: AtomicUsize,
}

/// Lasts as long as an agent's stream is its node's one stream.
pub struct Admission(Arc<Unauthenticated>);

impl Preauth {
    pub fn enter(&self, address: IpAddr) -> Result<Arc<Unauthenticated>, Full> {
        let mut waiting = lock(&self.0);
        let share = if waiting.total < CROWD { MAX_PER_ADDRESS } else { MAX_PER_ADDRESS_IN_A_CROWD };
        if waiting.by_address.get(&address).is_some_and(|count| *count >= share) {
            return Err(Full::Address(share));
        }
        if waiting.total >= MAX_WAITING {
            return Err(Full::Preauth);
        }
        waiting.total += 1;
        *waiting.by_address.entry(address).or_default() += 1;
        Ok(Arc::new(Unauthenticated { address, preauth: self.clone(), is_waiting: true.into(), admissions: 0.into() }))
    }
}

impl Unauthenticated {
    pub fn admit(self: &Arc<Self>) -> Admission {
        self.stop_waiting();
        self.admissions.fetch_add(1, Relaxed);
        Admission(Arc::clone(self))
    }

    pub fn is_admitted(&self) -> bool {
        self.admissions.load(Relaxed) > 0
    }

    fn stop_waiting(&self) {
        if self.is_waiting.swap(false, Relaxed) {
            let mut waiting = lock(&self.preauth.0);
            waiting.total -= 1;
            if let Some(count) = waiting.by_address.remove(&self.address).filter(|count| *count > 1) {
                waiting.by_address.insert(self.address, count - 1);
            }
        }
    }
}

impl Drop for Unauthenticated {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.admissions.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u32) -> IpAddr {
        IpAddr::V4(number.into())
    }

    #[test]
    fn five_thousand_agents_get_in_at_once_while_a_thousand_addresses_flood() {
        let preauth = Preauth::default();
        let flood = |number| Vec::from_iter(std::iter::from_fn(|| preauth.enter(address(number)).ok()));
        let floods = Vec::from_iter((0..1000).map(flood));
        assert_eq!((floods[0].len(), floods[999].len()), (MAX_PER_ADDRESS, MAX_PER_ADDRESS_IN_A_CROWD));
        let agents = Vec::from_iter((1000..6000).map(|number| preauth.enter(address(number))));
        assert!(agents.iter().all(Result::is_ok));
    }

    #[test]
    fn a_place_is_freed_once_by_admission_or_by_leaving() {
        let preauth = Preauth::default();
        let mut visitors = Vec::from_iter((1..).map_while(|number| preauth.enter(address(number)).ok()));
        assert_eq!((visitors.len(), preauth.enter(address(0)).err()), (MAX_WAITING, Some(Full::Preauth)));
        let admissions = [visitors[0].admit(), visitors[0].admit()];
        visitors.push(preauth.enter(address(0)).unwrap());
        assert!(preauth.enter(address(0)).is_err());
        drop((visitors, admissions));
        let waiting = lock(&preauth.0);
        assert_eq!((waiting.total, waiting.by_address.len()), (0, 0));
    }
}
