//! Tells whether the kubelet sees a path as the node does. One that runs in a container has only some of its mounts.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use holdfast_types::util::lock;

/// Where the kubelet is part of another program, as in k3s, no search ever finds it.
const SEARCH_EVERY: Duration = Duration::from_secs(60);
/// A burst of claims has a path inspected many times a second, and a busy node's tables are long.
const READ_EVERY: Duration = Duration::from_secs(1);

/// The kubelet's mounts, as they were last seen. A path does not come into its sight while it restarts.
#[derive(Debug, Default)]
pub struct KubeletView(Mutex<LastSeen>);

#[derive(Debug, Default)]
struct LastSeen {
    at: Option<Instant>,
    /// Its folder in `/proc`, once one has been found.
    process: Option<PathBuf>,
    /// Its mount table and the node's, unless the two are one.
    tables: Option<[String; 2]>,
}

impl KubeletView {
    /// Whether any of `paths` leads elsewhere for the kubelet than for the node's first process.
    pub fn hides(&self, host_root: &Path, paths: &[&str]) -> bool {
        let mut seen = lock(&self.0);
        seen.refresh(&host_root.join("proc"));
        let differs = |[own, nodes]: &[String; 2], path| locate(own, path) != locate(nodes, path);
        seen.tables.as_ref().is_some_and(|tables| paths.iter().any(|path| differs(tables, path)))
    }
}

impl LastSeen {
    fn refresh(&mut self, proc: &Path) {
        let is_kubelet = |it: &PathBuf| std::fs::read(it.join("comm")).is_ok_and(|name| name == b"kubelet\n");
        let pause = if self.process.is_some() { READ_EVERY } else { SEARCH_EVERY };
        if self.at.is_some_and(|at| at.elapsed() < pause) {
            return;
        }
        self.at = Some(Instant::now());
        let search = || {
            let processes = std::fs::read_dir(proc).into_iter().flatten().flatten().map(|entry| entry.path());
            // A pod can run a kubelet too, as kind does in CI, or just take the name.
            processes.filter(is_kubelet).find(|it| !is_in_pod(it))
        };
        let Some(process) = self.process.clone().filter(is_kubelet).or_else(search) else { return };
        let process = self.process.insert(process);
        let tables = [process.join("mountinfo"), proc.join("1/mountinfo")];
        // Mount IDs are unique on a node, so one line tells two namespaces apart.
        match tables.each_ref().map(|it| BufReader::new(File::open(it).ok()?).split(b'\n').next()?.ok()) {
            [Some(own), Some(nodes)] if own == nodes => self.tables = None,
            _ => {
                if let [Ok(own), Ok(nodes)] = tables.map(std::fs::read) {
                    self.tables = Some([own, nodes].map(|it| String::from_utf8_lossy(&it).into_owned()));
                }
            }
        }
    }
}

/// A kubelet must see the node's processes, and a pod has a PID namespace of its own.
fn is_in_pod(process: &Path) -> bool {
    let status = std::fs::read_to_string(process.join("status")).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("NSpid:")).is_none_or(|ids| ids.split_whitespace().count() != 1)
}

struct Mount<'a> {
    id: &'a str,
    parent: &'a str,
    device: &'a str,
    root: &'a str,
    point: &'a str,
}

fn mounts(table: &str) -> impl Iterator<Item = Mount<'_>> {
    table.lines().filter_map(|line| {
        let [id, parent, device, root, point] = *line.splitn(6, ' ').collect::<Vec<_>>().first_chunk()?;
        Some(Mount { id, parent, device, root, point })
    })
}

/// The file system that a path leads to by its text alone, and the path within that.
fn locate<'a>(table: &'a str, path: &str) -> Option<(&'a str, PathBuf)> {
    let path = PathBuf::from(crate::mountinfo::escaped(path));
    let mut above: Vec<_> = mounts(table).filter(|it| path.starts_with(it.point)).collect();
    let is_bottom = |it: &Mount<'_>| it.point == "/" && !above.iter().any(|o| o.id == it.parent && o.id != it.id);
    let mut top = above.swap_remove(above.iter().position(is_bottom)?);
    // Of the mounts on one parent, that nearest to the root hides the others.
    while let Some(next) =
        (0..above.len()).filter(|it| above[*it].parent == top.id).min_by_key(|it| above[*it].point.len())
    {
        top = above.swap_remove(next);
    }
    Some((top.device, Path::new(top.root).join(path.strip_prefix(top.point).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str = "1 0 8:1 / / rw\n2 1 8:2 / /var rw\n3 2 8:3 / /var/mnt/a\\040b rw\n";
    const CONTAINER: &str = "11 10 0:9 / / rw\n12 11 8:2 /mnt /var/mnt rw\n13 12 8:3 / /var/mnt/a\\040b rw\n\
        14 11 8:1 /srv/x /srv/x rw\n15 11 0:7 / /srv rw\n";

    fn run(host: &Path, process: u32, name: &str, table: &str) {
        let folder = host.join(format!("proc/{process}"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("comm"), format!("{name}\n")).unwrap();
        std::fs::write(folder.join("status"), format!("NSpid:\t{process}\n")).unwrap();
        std::fs::write(folder.join("mountinfo"), table).unwrap();
    }

    #[test]
    fn a_kubelet_in_a_container_sees_only_what_is_bound_into_it_also_while_it_restarts() {
        let (host, view) = (tempfile::tempdir().unwrap(), KubeletView::default());
        run(host.path(), 1, "init", NODE);
        run(host.path(), 7, "kubelet", CONTAINER);
        let paths = ["/var/mnt", "/var/mnt/a b/pool", "/var/pool", "/opt/pool", "/srv/x/pool"];
        let hidden = || paths.map(|path| view.hides(host.path(), &[path]));
        assert_eq!(hidden(), [false, false, true, true, true]);
        run(host.path(), 7, "other", NODE);
        lock(&view.0).at = None;
        assert_eq!(hidden(), [false, false, true, true, true]);
        run(host.path(), 8, "kubelet", NODE);
        lock(&view.0).at = None;
        assert_eq!(hidden(), [false; 5]);
    }

    #[test]
    fn nothing_is_hidden_from_a_kubelet_on_the_node_or_by_one_in_a_pod() {
        for (name, table, ids) in [("kubelet", NODE, "7"), ("k3s-server", NODE, "7"), ("kubelet", CONTAINER, "7\t1")] {
            let host = tempfile::tempdir().unwrap();
            run(host.path(), 1, "init", NODE);
            run(host.path(), 7, name, table);
            std::fs::write(host.path().join("proc/7/status"), format!("NSpid:\t{ids}\n")).unwrap();
            assert!(!KubeletView::default().hides(host.path(), &["/opt/pool"]), "{table}");
        }
    }
}
