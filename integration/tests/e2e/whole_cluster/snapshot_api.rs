//! The snapshot CRDs go and come back under a running controller.

use anyhow::Result;
use holdfast_integration::crash::election;
use holdfast_integration::{SHARED_NODE, Test, plugin, snapshot};

use crate::plugin::wait_printed;
use crate::snapshots::{patient, wait_listed_as};
use crate::volume_with_data;

#[test]
fn deleting_the_crds_erases_nothing_and_installing_them_needs_no_restart() -> Result<()> {
    Test::exclusive(|t| {
        let (pool, ns, leader) = (t.pool().create()?, t.namespace(), election::leader()?);
        let (claim, volume) = volume_with_data(t, &pool, SHARED_NODE)?;
        let taken = t.snapshot("nightly", &claim)?.wait_ready()?;
        volume.write("file", "changed")?;

        let install = t.restore_later(snapshot::install);
        snapshot::uninstall()?;
        wait_listed_as(t, "orphan")?;
        assert_eq!(taken.read("file")?, "precious");
        assert!(plugin::refusal(&["snapshot", "data", "-n", ns])?.contains("has no VolumeSnapshot API"));
        wait_printed(&["doctor", "--pool", &pool.name, "--dry-run"], &["The snapshot CRDs are not installed"])?;
        let restored =
            t.claim("restored", &patient(t, &pool).create()?).restoring("nightly").on(SHARED_NODE).create()?;
        restored.wait_refused(&["the snapshot CRDs are not installed"])?;

        install.undo()?;
        plugin::run(&["restore", "nightly", "-n", ns, "--yes"])?;
        assert_eq!(restored.insist_on(SHARED_NODE)?.read("file")?, "precious");
        assert_eq!(t.snapshot("later", &claim)?.wait_ready()?.read("file")?, "changed");
        assert!(election::leader()?.is(&leader), "the controller was restarted");
        Ok(())
    })
}
