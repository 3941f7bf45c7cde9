//! The simulation's model as a subject.

use holdfast_types::{
    NodeName,
    rpc::{call::Request, reply::Outcome},
};

use super::subject::{Deed, Pending, ROOM, Subject};
use crate::{admin::host_path, api::key, node::disk::Directory, node_fault::build_host, sim::Sim};

pub struct Model {
    sim: Sim,
    node: NodeName,
}

impl Model {
    pub fn pair() -> [Box<dyn Subject>; 2] {
        let sim = Sim::new(0, false);
        ["a", "b"].map(|name| {
            let node = name.parse().unwrap();
            sim.peek(|cluster| {
                build_host(cluster, &node);
                cluster.disk_of(&node).size = ROOM;
            });
            Box::new(Self { sim: sim.clone(), node }) as _
        })
    }
}

impl Subject for Model {
    fn answer(&mut self, request: Request) -> Pending<'_, Outcome> {
        Box::pin(std::future::ready(self.sim.peek(|cluster| cluster.answer(&self.node, request))))
    }

    fn undergo(&mut self, deed: Deed<'_>) {
        let (node, pod) = (&self.node, key(self.node.as_str()));
        self.sim.peek(|cluster| {
            let disk = cluster.disk_of(node);
            match deed {
                Deed::MakeDirectory(name) => {
                    let empty = Directory { volume: "unknown".parse().unwrap(), writes: 0 };
                    disk.directories.entry(name.to_owned()).or_insert(empty);
                }
                Deed::Write(name) => disk.directories.get_mut(name).into_iter().for_each(|it| it.writes += 1),
                Deed::RemoveDirectory(name) => drop(disk.directories.remove(name)),
                Deed::Symlink(name, target) => drop(disk.symlinks.insert(name.to_owned(), target.to_owned())),
                Deed::StartPod(volume, directory) => {
                    let api = &mut cluster.api;
                    api.add_volume(host_path(volume, node, directory));
                    api.create_claim_and_pod(node.as_str(), "agent");
                    api.edit_claim(&pod, |it| it.volume = Some(volume.to_owned()));
                    api.edit_pod(&pod, |it| (it.node, it.ready) = (Some(node.clone()), true));
                }
                Deed::StopPod => cluster.api.edit_pod(&pod, |it| it.ready = false),
                Deed::RestartAgent => cluster.hosts.get_mut(node).unwrap().restart_agent(),
                Deed::Reinstall => {
                    cluster.revoke_seals(node);
                    cluster.hosts.get_mut(node).unwrap().restart_agent();
                }
            }
        });
    }

    fn files(&self) -> Vec<String> {
        self.sim.peek(|cluster| {
            let directories = cluster.shown_on(&self.node).directories.iter();
            directories.flat_map(|(name, it)| (0..it.writes).map(move |file| format!("{name}/{file}"))).collect()
        })
    }
}
