//! Trees at the limits of a file system, and beyond them.

use anyhow::Result;
use holdfast_integration::{SHARED_NODE, Test, wait_until};

use super::clones::clone_of;
use crate::sick_disks::{EXT4, XFS, pool_on};
use crate::{NONE, volume_with_data};

/// Gives a new file this many names in all.
fn link(count: usize) -> String {
    format!(r#"mkdir odd; echo linked >odd/1; perl -e 'link "odd/1", "odd/$_" or die $! for 2..{count}'"#)
}

#[test]
fn what_the_other_file_system_cannot_hold_fails_the_move_once_with_its_path() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "300M", XFS)?;
        t.disk_of(SHARED_NODE, &disk.path, "256M", &format!("{EXT4} -b 4096"))?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        let cases = [
            ("truncate -s 20T odd", "File too large"),
            ("touch odd; setfattr -n user.large -v $(printf %060000d 0) odd", "extended attributes are too large"),
            (&link(65_001), "Too many links"),
        ];
        for (script, cause) in cases {
            node.sh(&format!("cd {}; {script}", volume.path))?;
            t.start_move(&claim, SHARED_NODE)?.wait("Failed", &[cause, &format!("{}/odd", volume.name)])?;
            node.sh(&format!("rm -r {}/odd", volume.path))?;
            wait_until("the copy is erased", || Ok(pool.traces(SHARED_NODE)? == NONE))?;
        }
        assert_eq!(claim.events().messages("MoveWaiting")?, NONE);

        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        SHARED_NODE.sh(&format!("ln -s $(printf %02000d 0) {}/odd", claim.volume()?.path))?;
        t.start_move(&claim, node)?.wait("Failed", &["name too long", "/odd"])?;
        assert_eq!(claim.volume()?.read("file")?, "precious");
        Ok(())
    })
}

#[test]
fn a_file_with_as_many_links_as_ext4_allows_moves() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "256M", EXT4)?;
        t.disk_of(SHARED_NODE, &disk.path, "256M", EXT4)?;
        let (claim, volume) = volume_with_data(t, &pool, node)?;
        node.sh(&format!("cd {}; {}", volume.path, link(65_000)))?;
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;
        let script = format!("cd {}; ls -A; ls odd | wc -l; stat -c %h odd/1; cat odd/65000", claim.volume()?.path);
        assert_eq!(SHARED_NODE.sh(&script)?, "file\nodd\n65000\n65000\nlinked");
        Ok(())
    })
}

#[test]
fn clones_that_cannot_be_made_hold_up_no_other_and_bind_once_they_can() -> Result<()> {
    Test::with_own_node(|t, node| {
        let (disk, pool) = pool_on(t, node, "300M", XFS)?;
        t.disk_of(SHARED_NODE, &disk.path, "64M", EXT4)?;
        let (class, (claim, _)) = (t.class().pool(&pool).create()?, volume_with_data(t, &pool, node)?);
        let (mut clones, deep) = (Vec::new(), format!("mkdir -p odd/{}", "d/".repeat(257)));
        // The sender finds the one fault, and the receiver the other.
        for (name, script, cause) in [("deep", &*deep, "folders deep"), ("huge", "truncate -s 20T odd", "too large")] {
            let (_, source) = t.claim(name, &class).provision(node)?;
            node.sh(&format!("cd {}; {script}", source.path))?;
            for number in 1..=2 {
                let clone = clone_of(t, &format!("{name}-{number}"), &class, name).on(SHARED_NODE).create()?;
                clone.wait_refused(&[cause])?;
                clones.push((clone, source.path.clone()));
            }
        }
        t.start_move(&claim, SHARED_NODE)?.wait("Succeeded", &[])?;

        clones.iter().try_for_each(|(_, source)| node.sh(&format!("rm -rf {source}/odd")).map(drop))?;
        clones[0].0.volume().map(drop)
    })
}

#[test]
fn moves_that_come_no_further_hold_up_no_other_copy() -> Result<()> {
    Test::with_own_node(|t, node| {
        let class = t.class().pool(&t.pool().create()?).create()?;
        let rule = "FORWARD -p tcp --dport 9500:9531 -j REJECT --reject-with tcp-reset";
        let mended = t.restore_later(move || node.sh(&format!("iptables -D {rule}")).map(drop));
        node.sh(&format!("iptables -I {rule}"))?;
        let mut moves = Vec::new();
        for name in ["first", "second"] {
            let cut_off = t.start_move(&t.claim(name, &class).provision(node)?.0, SHARED_NODE)?;
            cut_off.wait("Copying", &["Trying again"])?;
            moves.push(cut_off);
        }
        t.claim("original", &class).provision(node)?.1.write("file", "precious")?;
        assert_eq!(clone_of(t, "copy", &class, "original").provision(node)?.1.read("file")?, "precious");
        mended.undo()?;
        moves.iter().try_for_each(|it| it.wait("Succeeded", &[]))
    })
}
