//! A copy between two lab nodes with rsync, through an sshd of the benchmark's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::Node;
use crate::lab::{kubectl, lab, output};

const PORT: &str = "2222";

/// Nodes have no service manager to make sshd's folder, and may be older than its account.
const START: &str = r#"
mkdir -p /run/sshd /root
grep -q ^sshd: /etc/passwd || echo sshd:x:999:65534::/run/sshd:/usr/sbin/nologin >>/etc/passwd
/usr/sbin/sshd -f /dev/null -h "$1/host" -p "$3" -o "ListenAddress $2" -o "PidFile $1/pid" -o "StrictModes no" \
  -o "AuthorizedKeysFile $1/user.pub" -o "AuthenticationMethods publickey"
for _ in $(seq 100); do [ ! -s "$1/pid" ] || exit 0; sleep 0.1; done
exit 1
"#;

/// Timed on the node, so that entering it does not count. All nodes share one kernel, and so one `sync`.
const COPY: &str = r#"
ssh="ssh -F none -p $4 -i $1/user -o BatchMode=yes -o IdentityAgent=none -o UserKnownHostsFile=$1/known_hosts"
start=$(date +%s%N)
rsync -aHAXS $5 -e "$ssh" "$2/" "$3/" || [ $? = 24 ] # files of a volume in use may vanish
sync
echo $(($(date +%s%N) - start))
"#;

/// A new folder in a node's `/tmp`.
struct Scratch {
    on_host: TempDir,
    on_node: String,
}

impl Scratch {
    fn new(node: Node) -> Result<Self> {
        let on_host = tempfile::Builder::new().prefix("rsync-").tempdir_in(node.on_host("/tmp")?)?;
        let name = on_host.path().file_name().context("a new folder has no name")?;
        Ok(Self { on_node: format!("/tmp/{}", name.display()), on_host })
    }
}

/// Dropping it stops the sshd, and removes the keys and the copy.
pub struct Link {
    from: Node,
    to: Node,
    address: String,
    client: Scratch,
    server: Scratch,
}

impl Link {
    pub fn open([from, to]: [Node; 2]) -> Result<Self> {
        let address =
            kubectl(&["get", "node", to.0, r#"-o=jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#])?;
        let link = Self { from, to, address, client: Scratch::new(from)?, server: Scratch::new(to)? };
        let (client, server) = (link.client.on_host.path(), link.server.on_host.path());
        fs::write(server.join("user.pub"), make_key(&client.join("user"))?)?;
        fs::write(
            client.join("known_hosts"),
            format!("[{}]:{PORT} {}", link.address, make_key(&server.join("host"))?),
        )?;
        lab(&["exec", to.0, "sh", "-ec", START, "sh", &link.server.on_node, &link.address, PORT])?;
        Ok(link)
    }

    /// A place for a copy that goes with the link, as the node and as the host see it.
    pub fn scratch_copy(&self) -> (String, PathBuf) {
        (format!("{}/copy", self.server.on_node), self.server.on_host.path().join("copy"))
    }

    /// `options` are further ones for rsync.
    pub fn copy(&self, source: &str, target: &str, options: &str) -> Result<Duration> {
        let (target, keys) = (format!("root@{}:{target}", self.address), &self.client.on_node);
        let nanoseconds = lab(&["exec", self.from.0, "sh", "-ec", COPY, "sh", keys, source, &target, PORT, options])?;
        Ok(Duration::from_nanos(nanoseconds.parse()?))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Ok(pid) = fs::read_to_string(self.server.on_host.path().join("pid"))
            && let Err(error) = lab(&["exec", self.to.0, "kill", pid.trim()])
        {
            eprintln!("cannot stop the sshd on {}: {error:#}", self.to);
        }
    }
}

/// Returns the public half.
fn make_key(file: &Path) -> Result<String> {
    output(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(file))?;
    Ok(fs::read_to_string(file.with_extension("pub"))?)
}
