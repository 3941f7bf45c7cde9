//! The short form of `integration/soak`, and a check of its audit.

use std::time::Duration;

use anyhow::Result;
use holdfast_integration::crash::{Audit, Stored};
use holdfast_integration::soak::{self, Fault, Feat, Plan};
use holdfast_integration::{NODES, Test, Volume};

use super::site::Site;

#[test]
fn sixty_lives_under_every_fault_lose_and_leak_nothing() -> Result<()> {
    Test::exclusive(|t| {
        let (time, longest_outage) = (Duration::from_mins(10), Duration::from_secs(3));
        let plan =
            Plan { lives: 60, seed: 1, time, longest_outage, has_limits: false, has_standbys: false, standby_cases: 0 };

        let outcome = soak::run(t, &plan)?;

        println!("{outcome}");
        assert!(outcome.to_string().ends_with("\n60 lives: 0 lost, 0 leaked, 0 stuck"));
        assert_eq!(outcome.faults.len(), Fault::ALL.len());
        let feats =
            [Feat::Moved, Feat::Evicted, Feat::Cloned, Feat::Snapshotted, Feat::Restored, Feat::Purged, Feat::Expired];
        assert_eq!(outcome.feats.into_keys().collect::<Vec<_>>(), feats);
        Ok(())
    })
}

#[test]
fn the_audit_notices_what_is_lost_leaked_or_stuck() -> Result<()> {
    Test::exclusive(|t| {
        let (node, mut site) = (NODES[1], Site::new(t, "agent")?);
        let volumes =
            site.add_settled(node, 5)?.iter().map(|it| Volume::named(&it.volume)).collect::<Result<Vec<_>>>()?;
        let [whole, changed, removed, unwanted, sealed] = &volumes[..] else { unreachable!() };

        let claim = whole.spec.claim_ref.clone().and_then(|it| it.name).unwrap_or_default();
        let take = |name| t.snapshot(name, &t.claim_named(&claim)?)?.wait_ready();
        let (_accounted_for, robbed) = (take("whole")?, take("robbed")?);
        node.sh(&format!("rm -r {}", robbed.path))?;
        let robbed = robbed.content.metadata.name.unwrap_or_default();

        changed.write(Stored::FILE, "other")?;
        node.sh(&format!("rm -r {}", removed.path))?;
        site.ledger.remove(&unwanted.name);
        // A PV accounts for its directory on its own node only.
        NODES[2].sh(&format!("mkdir -p {}", changed.path))?;
        let state = format!("{}/.holdfast", site.pool.path);
        let left = ["staging/partial.copy", "leaving/sealed.source", "trash/trash.entry", "snapshots/stray.data"];
        left.iter().try_for_each(|path| node.write(&format!("{state}/{path}"), "left"))?;
        let disk = format!("{state}/loop.file");
        node.sh(&format!("truncate -s 4M {disk}; mkfs.ext4 -q {disk}"))?;
        t.mount(node, &format!("-o loop {disk}"), &format!("{state}/mount.point"))?;
        // A running agent would show the seal, and the controller would lift it.
        t.stop_agent(node)?;
        let seal = r#"1a "transit": {"role": "sealed", "ticket": "gone"},"#;
        node.sh(&format!("sed -i '{seal}' {state}/records/{}.json", sealed.name))?;
        let audit = Audit::with_mounts(&site.pool, &site.ledger)?;

        for (findings, culprits) in [
            (&audit.lost, vec![&*changed.name, &removed.name, &robbed]),
            (&audit.leaked, [&[&*changed.name, "loop.file", "mount.point"], &left[..]].concat()),
            (&audit.stuck, vec![&unwanted.name, &sealed.name]),
        ] {
            assert_eq!(findings.len(), culprits.len(), "{audit:#?}");
            assert!(culprits.iter().all(|name| findings.iter().any(|line| line.contains(name))), "{audit:#?}");
        }
        Ok(())
    })
}
