//! Seeded sequences of calls, on so few names that they often meet.
//!
//! `HOLDFAST_SEQUENCES` says how many, and `HOLDFAST_SEED` chooses others.

use fastrand::Rng;
use holdfast_types::rpc::{self, amend::Change};

use super::{
    compare::compare,
    node::{Node, Reply, beside, keep, local_path_volume, rebind, volume},
    subject::{Deed, MI},
};

const SEQUENCES: u64 = 12;
const STEPS: usize = 60;

const NAMES: [&str; 3] = ["p", "q", "r"];
/// Local-path volumes, admins and pods keep to these, since the model has no folders above a directory.
const FLAT: [&str; 3] = ["x", "y", "z"];
const NESTED: [&str; 3] = ["team/db", "team/db/inner", "team/log"];
const UIDS: [&str; 3] = ["first", "second", "third"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

struct Dice {
    rng: Rng,
    /// Each with its copy's name.
    tickets: Vec<(String, String)>,
    /// The volumes that have been made on either node, oldest first.
    known: Vec<rpc::Volume>,
}

impl Dice {
    fn new_volume(&mut self) -> rpc::Volume {
        let (name, flat) = (pick(&mut self.rng, &NAMES), pick(&mut self.rng, &FLAT));
        let new = match self.rng.u8(..4) {
            0 => local_path_volume(name, flat),
            1 => volume(name, pick(&mut self.rng, &NESTED)),
            _ => volume(name, flat),
        };
        rpc::Volume { bytes: self.rng.u64(1..4) * MI, ..new }
    }

    /// Mostly one that has been made on some node.
    fn volume(&mut self) -> rpc::Volume {
        let recent = self.rng.usize(..5);
        self.known.iter().rev().nth(recent).cloned().unwrap_or_else(|| self.new_volume())
    }

    fn terms(&mut self) -> rpc::Permit {
        let terms = if self.rng.u8(..4) == 0 { beside(&self.volume().directory) } else { Default::default() };
        rpc::Permit { claim_uid: pick(&mut self.rng, &["", "first", "second"]).into(), ..terms }
    }

    fn ticket(&mut self) -> (String, String) {
        let recent = self.rng.usize(..3);
        self.tickets.iter().rev().nth(recent).cloned().unwrap_or(("move-unknown".into(), "p".into()))
    }

    async fn step(&mut self, node: &mut Node, other: &mut Node, side: bool) -> Reply {
        let (own, flat, terms) = (self.volume(), pick(&mut self.rng, &FLAT), self.terms());
        let (name, (ticket, copy)) = (own.name.as_str(), self.ticket());
        let entry = node.entries.iter().rev().nth(self.rng.usize(..2)).cloned().unwrap_or(own.name.clone());
        let either = if self.rng.bool() { name } else { &entry };
        match self.rng.u8(..32) {
            0..6 => {
                let new = self.new_volume();
                let directory = node.create(new.clone()).await?.directory;
                self.known.push(rpc::Volume { directory: directory.clone(), ..new.clone() });
                if self.rng.bool() {
                    node.undergo(Deed::Write(&directory)).await;
                }
                if self.rng.u8(..4) > 0 { node.hand_out(&new.name).await } else { Ok(()) }
            }
            6 => node.hand_out(name).await,
            7 => node.roll_back(name, rpc::Permit { claim_uid: String::new(), ..terms }).await,
            8 => node.expand(name, self.rng.u64(1..6) * MI).await,
            9 => {
                node.adopt(local_path_volume(name, flat)).await.map(|_| self.known.push(local_path_volume(name, flat)))
            }
            10..15 => {
                let (keep, erase) = (keep().filter(|_| self.rng.bool()), self.rng.bool());
                let (claim_namespace, claim_name) = ("shop".into(), pick(&mut self.rng, &["", "last"]).into());
                let ticket = if self.rng.u8(..3) == 0 { ticket } else { String::new() };
                let call =
                    rpc::Release { keep, erase, claim_namespace, claim_name, ticket, ..node.of(name, &own.directory) };
                node.release_if(call, terms).await.map(drop)
            }
            15 => node.erase(either).await,
            16 => node.purge(&entry, rpc::Permit { claim_uid: String::new(), ..terms }).await,
            17 => node.restore(&entry, "again").await.map(|()| self.known.push(volume(&entry, &entry))),
            18 => node.amend(&entry, Change::PutBack(rpc::Done {})).await,
            19 => node.amend(either, Change::MarkOldCopy(rpc::Done {})).await,
            20 => node.amend(name, rebind(pick(&mut self.rng, &["data", "other"]), pick(&mut self.rng, &UIDS))).await,
            21 => node.amend(name, Change::DropRecord(rpc::Heirs { volumes: NAMES.map(String::from).into() })).await,
            22 => {
                node.examine(flat, terms).await;
                Ok(())
            }
            23 => {
                // A sealed volume leaves something in its place, which only the agent may touch.
                let is_free = node.report.transits.iter().all(|it| it.volume.as_ref().unwrap().directory != flat);
                let deed = pick(&mut self.rng, &[Deed::MakeDirectory, Deed::Write, Deed::RemoveDirectory]);
                if is_free {
                    node.undergo(deed(flat)).await;
                }
                Ok(())
            }
            24 => node.admit(&copy, &ticket).await.map(drop),
            25 | 26 => node.abort(&ticket, node.disk().filter(|_| self.rng.bool()), self.rng.bool()).await,
            _ => self.transfer(node, other, side, own).await,
        }
    }

    /// A round of a move or a clone, which may stop after any call.
    async fn transfer(&mut self, node: &mut Node, other: &mut Node, side: bool, own: rpc::Volume) -> Reply {
        let (is_move, is_local, calls) = (self.rng.bool(), self.rng.bool(), self.rng.u8(1..8));
        let copy = if is_move { own.clone() } else { self.new_volume() };
        // As the controller's, a ticket stands for one source and one copy. A restored volume's name is random.
        let Some(source) = NAMES.iter().find(|it| **it == own.name) else { return Ok(()) };
        let kind = if is_move { "move" } else { "clone" };
        let (ticket, is_local) = (format!("{kind}-{side}-{source}-{}-{is_local}", copy.name), is_local && !is_move);
        let mut departure = node.depart(source, &ticket).await?;
        self.tickets.push((ticket.clone(), copy.name.clone()));
        if calls == 1 {
            return Ok(());
        }
        if is_local {
            departure.certificate.clear();
        }
        let arrival = if is_local { &mut *node } else { &mut *other }.arrive(copy.clone(), &ticket, &departure).await?;
        self.known.push(rpc::Volume { directory: arrival.created.clone().unwrap().directory, ..copy.clone() });
        if calls > 2 && !arrival.whole {
            node.send(&ticket, &arrival).await?;
        }
        if calls > 3 {
            if is_local { &mut *node } else { other }.admit(&copy.name, &ticket).await?;
        }
        match calls {
            ..5 => Ok(()),
            _ if is_move => {
                let call =
                    rpc::Release { ticket, keep: keep().filter(|_| calls == 5), ..node.of(source, &own.directory) };
                node.release(call).await.map(drop)
            }
            _ => node.abort(&ticket, node.disk(), false).await,
        }
    }
}

#[test]
fn random_calls_have_the_same_effects_on_both() {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = variable("HOLDFAST_SEED").unwrap_or(0);
    for seed in first..first + variable("HOLDFAST_SEQUENCES").unwrap_or(SEQUENCES) {
        println!("HOLDFAST_SEED={seed}");
        compare(async |a: &mut Node, b: &mut Node| {
            let mut dice = Dice { rng: Rng::with_seed(seed), tickets: Vec::new(), known: Vec::new() };
            for _ in 0..STEPS {
                let side = dice.rng.u8(..3) > 0;
                let (node, other) = if side { (&mut *a, &mut *b) } else { (&mut *b, &mut *a) };
                let _the_transcript_has_it = dice.step(node, other, side).await;
            }
        });
    }
}
