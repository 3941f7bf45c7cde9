//! What a run has shown, less what must differ between two runs.

use std::{cell::RefCell, collections::BTreeSet, fmt::Debug, rc::Rc};

use holdfast_types::rpc::{self, reply::Outcome};

/// Clones share it.
#[derive(Clone, Default)]
pub struct Transcript(Rc<RefCell<Pages>>);

#[derive(Default)]
struct Pages {
    /// What was done, and the facts after it.
    steps: Vec<(String, BTreeSet<String>)>,
    /// The IDs of disks and of the trash's entries, which are random. Each is written as its position.
    ids: Vec<String>,
    served: BTreeSet<&'static str>,
}

impl Transcript {
    pub fn note_id(&self, id: &str) {
        let ids = &mut self.0.borrow_mut().ids;
        if !id.is_empty() && !ids.iter().any(|it| it == id) {
            ids.push(id.to_owned());
        }
    }

    pub fn note_served(&self, kind: &'static str) {
        self.0.borrow_mut().served.insert(kind);
    }

    pub fn has_served(&self, kind: &str) -> bool {
        self.0.borrow().served.contains(kind)
    }

    pub fn add(&self, step: String, facts: Vec<String>) {
        let pages = &mut *self.0.borrow_mut();
        // One ID may begin with another.
        let mut ids = Vec::from_iter(pages.ids.iter().enumerate());
        ids.sort_by_key(|(_, id)| std::cmp::Reverse(id.len()));
        let plain = |text| ids.iter().fold(text, |text: String, (at, id)| text.replace(*id, &format!("<{at}>")));
        pages.steps.push((plain(step), facts.into_iter().map(plain).collect()));
    }

    pub fn assert_same(&self, model: &Self) {
        let (real, model) = (&self.0.borrow().steps, &model.0.borrow().steps);
        for (at, ((step, real_facts), (_, model_facts))) in real.iter().zip(model).enumerate() {
            if real_facts != model_facts {
                real[..at].iter().for_each(|(step, _)| println!("{step}"));
                let only =
                    |these: &BTreeSet<String>, those| Vec::from_iter(these.difference(those).cloned()).join("\n  ");
                let (real, model) = (only(real_facts, model_facts), only(model_facts, real_facts));
                panic!("after {step}\nonly the real agent has\n  {real}\nonly the model has\n  {model}");
            }
        }
        assert_eq!(real.len(), model.len());
    }
}

/// One fact for each item, since an order by random IDs must differ.
fn each<T: Debug>(label: &str, items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| format!("{label}: {item:?}")).collect()
}

/// Keeps only whether there is something.
fn blur<T: Default + PartialEq + From<&'static str>>(value: &mut T) {
    if *value != T::default() {
        *value = "some".into();
    }
}

fn blur_created(created: &mut rpc::Created) {
    blur(&mut created.mount_point);
    blur(&mut created.shortfall);
}

pub fn facts(mut outcome: Outcome) -> Vec<String> {
    match &mut outcome {
        Outcome::DiskReport(report) => return facts_of_report(std::mem::take(report)),
        Outcome::Described(it) => return each("record", &it.volumes),
        // The rest is in blocks, and by the wall clock.
        Outcome::Strays(it) => return each("stray", it.strays.iter().map(|it| (&it.directory, it.entries))),
        Outcome::Failure(failure) => return each("failure", [failure.kind()]),
        Outcome::Created(created) => blur_created(created),
        Outcome::Departure(departure) => blur(&mut departure.certificate),
        Outcome::Arrival(arrival) => {
            arrival.created.iter_mut().for_each(blur_created);
            blur(&mut arrival.address);
            blur(&mut arrival.certificate);
        }
        Outcome::Examined(it) => it.findings.iter_mut().for_each(|finding| finding.was_copied = false),
        // What a round sends depends on how fresh the files are.
        Outcome::Progress(it) if it.done => it.rounds = None,
        Outcome::Progress(it) => return each("round", it.rounds.map(|it| (it.count, it.latest.is_some()))),
        Outcome::StandbyProgress(it) => {
            it.cut.iter_mut().for_each(|cut| cut.at = 0);
            it.sent_bytes = 0;
            blur(&mut it.certificate);
        }
        Outcome::StandbyArrival(it) => {
            blur(&mut it.address);
            blur(&mut it.certificate);
        }
        Outcome::Done(_) | Outcome::Released(_) | Outcome::SnapshotProgress(_) => {}
    }
    each("reply", [outcome])
}

fn facts_of_report(mut report: rpc::DiskReport) -> Vec<String> {
    use std::mem::take;
    let rpc::Space { held, promised, .. } = report.space.take().unwrap();
    // What a copy holds until it is whole, and a standby at any time, depends on whether the file system has reflinks.
    let held = (report.standbys.is_empty() && report.snapshots.iter().all(|it| it.cut.is_some())).then_some(held);
    report.standbys.iter_mut().flat_map(|it| it.whole.iter_mut().chain(&mut it.next)).for_each(|cut| cut.at = 0);
    for snapshot in &mut report.snapshots {
        snapshot.shares_blocks = false;
        snapshot.cut.iter_mut().for_each(|cut| cut.at = 0);
    }
    let lists = [
        each("snapshot", take(&mut report.snapshots)),
        each("standby", take(&mut report.standbys)),
        each("mirror", take(&mut report.mirrors)),
        each("held and promised", [(held, promised)]),
        each("pending", take(&mut report.pending)),
        each("handed out", take(&mut report.volumes)),
        each("missing", take(&mut report.missing)),
        each("sharing", take(&mut report.sharing)),
        each("rebound", take(&mut report.rebound)),
        each("erasing", take(&mut report.erasures)),
        each("in transit", take(&mut report.transits)),
        each("in the trash", take(&mut report.trash)),
        each("deleted", take(&mut report.deleted)),
        each("old copy", take(&mut report.old_copies)),
    ];
    // These tell of the file system that the test runs on. Any other field is compared, a new one too.
    (report.mount_point, report.volatile_type, report.obstacles) = Default::default();
    [lists.concat(), each("report", [report])].concat()
}
