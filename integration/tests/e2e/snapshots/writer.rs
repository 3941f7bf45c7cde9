//! A workload whose copies show whether they are of one instant.

use anyhow::{Result, ensure};
use holdfast_integration::{Node, Volume, wait_until};

/// Appends each number to `a` in one folder, and then to `z` in another. Between the two lie files that take a while
/// to look at.
pub fn in_turn(first: &str, second: &str) -> String {
    format!(
        "(cd {first}; touch $(seq 100 | sed s/^/m/))
        (i=0; while :; do i=$((i + 1)); echo $i >>{first}/a; echo $i >>{second}/z; usleep 3000; done) &
        until [ -s {second}/z ]; do usleep 10000; done"
    )
}

/// How many numbers a file has. They must be all from 1 up.
pub fn count(node: Node, file: &str) -> Result<usize> {
    let text = node.read(file)?;
    ensure!(text.lines().zip(1..).all(|(line, number)| line.parse() == Ok(number)), "{file} has a gap:\n{text}");
    Ok(text.lines().count())
}

/// How many numbers have been written to both files so far.
pub fn written(volume: &Volume) -> Result<usize> {
    Ok(volume.node.sh(&format!("wc -l <{}/z", volume.path))?.parse()?)
}

pub fn wait_goes_on(volume: &Volume) -> Result<()> {
    let before = written(volume)?;
    wait_until(&format!("the pod of {} writes", volume.name), || Ok(written(volume)? > before))
}

/// Checks the copies of the two folders, which were asked for once `written` numbers were there.
pub fn check_pair(first: (Node, &str), second: (Node, &str), written: usize) -> Result<()> {
    let (a, z) = (count(first.0, &format!("{}/a", first.1))?, count(second.0, &format!("{}/z", second.1))?);
    ensure!(a == z || a == z + 1, "the copy is torn: {a} lines in {}/a, and {z} in {}/z", first.1, second.1);
    ensure!(z >= written, "the copy has {z} lines, and {written} were written before it was asked for");
    Ok(())
}

/// As [`check_pair`], for both files in one folder.
pub fn check(node: Node, folder: &str, written: usize) -> Result<()> {
    check_pair((node, folder), (node, folder), written)
}
