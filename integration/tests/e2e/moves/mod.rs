//! Moves, volumes that follow their pods, and clones. The crashes are in `whole_cluster`.

mod by_hand;
pub mod clones;
mod destinations;
mod follow;
mod hard_copies;
mod holders;
pub mod in_use;
mod within_a_node;

use anyhow::Result;
use holdfast_integration::{Node, Volume};

/// One of each kind of entry and attribute.
const FILL: &str = r#"mkdir -p dir/empty; echo precious >file; ln file dir/hard; ln -s ../file dir/soft; mkfifo fifo
    mknod null c 1 3; truncate -s 1G holes; echo end >>holes; cp file program; chown 7:8 program dir
    chmod 6755 program; chmod 2750 dir; chown 5:6 .; setfattr -n user.note -v kept file; setcap cap_net_raw=p file
    setfacl -m u:9:rx -m d:u:9:r dir; touch -hd @1000000000.123456789 file dir/soft dir ."#;

/// All that must be the same in a copy.
pub const LIST: &str = r#"find . -printf '%p %y %m %U:%G %T@ %n %l\n' | sort; cat file; tail -c 4 holes; du -m holes
    stat -c %t:%T null; getfattr -dm- -ehex file dir"#;

/// Returns the listing.
pub fn fill(node: Node, path: &str) -> Result<String> {
    node.sh(&format!("cd {path}; {FILL}; {LIST}"))
}

pub fn list(volume: &Volume) -> Result<String> {
    list_at(volume.node, &volume.path)
}

pub fn list_at(node: Node, path: &str) -> Result<String> {
    node.sh(&format!("cd {path}; {LIST}"))
}
