//! A standby takes over. The times are printed and not asserted, as they depend on the machine's load.

use std::time::Instant;

use anyhow::Result;
use holdfast_integration::crash::{Process, election};
use holdfast_integration::{SHARED_NODE, Test, product};

use super::site::Site;

/// Ends the leader, has the next one serve a claim, and says whether the Lease was free in between.
fn lease_is_released(t: &Test, how: &str, end: impl FnOnce(&Process) -> Result<()>) -> Result<bool> {
    let mut site = Site::new(t, "agent")?;
    site.add_settled(SHARED_NODE, 1)?;
    product::wait_for_controllers()?;
    let (leader, lease) = (election::leader()?, election::lease()?);
    t.restore_later(product::wait_for_controllers);

    let signalled = Instant::now();
    end(&leader)?;
    site.add(SHARED_NODE)?;
    println!("A new claim had its PV {:.2?} after {how}", signalled.elapsed());

    let holders = election::succession(&lease)?;
    assert_eq!(holders[0], Some(leader.name()));
    // Left in place, a container that has restarted would give a later test a backoff to wait out.
    leader.remove_pod()?;
    election::wait_for_sole_leader()?;
    site.wait_settled()?;
    Ok(holders.contains(&None))
}

#[test]
fn a_standby_serves_once_the_lease_of_a_killed_leader_has_expired() -> Result<()> {
    Test::exclusive(|t| {
        assert!(!lease_is_released(t, "SIGKILL", Process::kill_with_pod)?);
        Ok(())
    })
}

#[test]
fn a_leader_that_stops_cleanly_frees_the_lease_for_a_standby() -> Result<()> {
    Test::exclusive(|t| {
        assert!(lease_is_released(t, "SIGTERM", |leader| leader.end_with("TERM"))?);
        Ok(())
    })
}
