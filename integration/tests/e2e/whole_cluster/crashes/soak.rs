//! The short form of `integration/soak`, and a check of its audit.

use std::time::Duration;

use anyhow::Result;
use holdfast_integration::crash::{Audit, Stored};
use holdfast_integration::soak::{self, Fault, Plan};
use holdfast_integration::{NODES, Test, Volume};

use super::site::Site;

#[test]
fn sixty_lives_under_every_fault_lose_and_leak_nothing() -> Result<()> {
    Test::exclusive(|t| {
        let plan = Plan { lives: 60, seed: 1, time: Duration::from_mins(10), longest_outage: Duration::from_secs(3) };

        let outcome = soak::run(t, &plan)?;

        println!("{outcome}");
        assert!(outcome.to_string().ends_with("\n60 lives: 0 lost, 0 leaked, 0 stuck"));
        assert_eq!(outcome.faults.len(), Fault::ALL.len());
        Ok(())
    })
}

#[test]
fn the_audit_notices_what_is_lost_leaked_or_stuck() -> Result<()> {
    Test::exclusive(|t| {
        let (node, mut site) = (NODES[1], Site::new(t, "agent")?);
        let volumes =
            site.add_settled(node, 4)?.iter().map(|it| Volume::named(&it.volume)).collect::<Result<Vec<_>>>()?;
        let [_whole, changed, removed, unwanted] = &volumes[..] else { unreachable!() };

        changed.write(Stored::FILE, "other")?;
        node.sh(&format!("rm -r {}", removed.path))?;
        site.ledger.remove(&unwanted.name);
        // A PV accounts for its directory on its own node only.
        NODES[2].sh(&format!("mkdir -p {}", changed.path))?;
        node.sh(&format!("touch {}/.holdfast/staging/stray.file", site.pool.path))?;
        let audit = Audit::of(&site.pool, &site.ledger)?;

        for (findings, culprits) in [
            (&audit.lost, vec![&*changed.name, &removed.name]),
            (&audit.leaked, vec![&changed.name, "stray.file"]),
            (&audit.stuck, vec![&unwanted.name]),
        ] {
            assert_eq!(findings.len(), culprits.len(), "{audit:#?}");
            assert!(culprits.iter().all(|name| findings.iter().any(|line| line.contains(name))), "{audit:#?}");
        }
        Ok(())
    })
}
