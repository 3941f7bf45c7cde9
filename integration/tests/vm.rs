//! The agent's back ends on a kernel that has project quotas. `integration/test` runs this under `lab vm`, where each
//! test has a blank disk of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_agent::Agent;
use holdfast_integration::lab::output;
use holdfast_proto::wire::{self, Limit, call::Request, reply::Outcome};

const MI: u64 = 1 << 20;

fn sh(script: &str) -> Result<String> {
    output(Command::new("sh").args(["-ec", script]))
}

struct Pool {
    agent: Agent,
    path: String,
}

impl Pool {
    fn on(device: &str, mkfs: &str, options: &str) -> Result<Self> {
        ensure!(fs::exists("/usr/bin/program")?, "this formats disks, so it runs only under `lab vm`");
        sh(&format!("{mkfs} /dev/{device}; mkdir /mnt/{device}; mount {options} /dev/{device} /mnt/{device}"))?;
        Ok(Self { agent: Agent::new("/".as_ref(), true)?, path: format!("/mnt/{device}/pool") })
    }

    async fn ask(&self, request: Request) -> Result<Outcome> {
        match self.agent.answer(Some(request)).await {
            Outcome::Failure(failure) => bail!("{}", failure.message),
            outcome => Ok(outcome),
        }
    }

    fn order(&self, name: &str, limit: Limit, bytes: u64) -> wire::Create {
        let volume = wire::Volume {
            name: name.into(),
            directory: name.into(),
            bytes,
            limit: limit.into(),
            ..Default::default()
        };
        wire::Create {
            volume: Some(volume),
            candidates: vec![wire::Candidate { pool_path: self.path.clone(), known_disks: Vec::new() }],
            rules: Some(wire::PoolRules::default()),
            mode: 0o777,
            ..Default::default()
        }
    }

    async fn create(&self, name: &str, limit: Limit, bytes: u64) -> Result<Limit> {
        let call = self.order(name, limit, bytes);
        let Outcome::Created(created) = self.ask(Request::Create(call)).await? else { bail!("nothing was made") };
        Ok(created.limit())
    }

    async fn report(&self) -> Result<wire::DiskReport> {
        match self.ask(Request::Inspect(wire::Inspect { pool_path: self.path.clone() })).await? {
            Outcome::DiskReport(report) => Ok(report),
            other => bail!("{other:?} is no report"),
        }
    }

    async fn disk(&self) -> Result<Option<wire::DiskRef>> {
        Ok(Some(wire::DiskRef { pool_path: self.path.clone(), id: self.report().await?.disk_id }))
    }

    async fn wait_for<T>(&self, look: impl Fn(wire::DiskReport) -> Option<T>) -> Result<T> {
        for _ in 0..600 {
            if let Some(found) = look(self.report().await?) {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        bail!("the report stays {:?}", self.report().await?)
    }

    /// Its Mi and its inodes, once the agent knows both.
    async fn usage(&self, name: &str) -> Result<(u64, u64)> {
        let own = |report: wire::DiskReport| report.usage.into_iter().find(|it| it.volume == name && it.inodes > 0);
        tokio::select! {
            usage = self.wait_for(own) => usage.map(|usage| (usage.bytes / MI, usage.inodes)),
            never = self.agent.keep_up() => match never {},
        }
    }

    /// Makes the calls of a move, with one agent for both ends, and goes on in the new pool path.
    async fn move_to(&mut self, path: &str, name: &str, bytes: u64) -> Result<()> {
        let (from, volume, ticket) = (self.disk().await?, name.to_owned(), "move".to_owned());
        self.ask(Request::Settle(wire::Settle { disk: from.clone(), volume: volume.clone(), handed_out: true }))
            .await?;
        let depart = wire::Depart {
            disk: from.clone(),
            volume: volume.clone(),
            ticket: ticket.clone(),
            seal: true,
            max_transfers: 1,
        };
        self.path = path.to_owned();
        loop {
            let Outcome::Departure(departure) = self.ask(Request::Depart(depart.clone())).await? else {
                bail!("no departure")
            };
            let Some(totals) = departure.totals else { continue };
            let create = Some(self.order(name, Limit::Project, bytes));
            let arrive = wire::Arrive { create, ticket: ticket.clone(), totals: Some(totals), ..Default::default() };
            if matches!(self.ask(Request::Arrive(arrive)).await?, Outcome::Arrival(wire::Arrival { whole: true, .. })) {
                break;
            }
            self.ask(Request::Send(wire::Send { ticket: ticket.clone(), ..Default::default() })).await?;
        }
        let admit =
            wire::Admit { disk: self.disk().await?, volume: volume.clone(), ticket: ticket.clone(), handed_out: true };
        self.ask(Request::Admit(admit)).await?;
        let release = wire::Release { disk: from, directory: volume.clone(), volume, ticket, ..Default::default() };
        self.ask(Request::Release(release)).await.map(drop)
    }

    async fn erase(&self, name: &str) -> Result<()> {
        let disk = self.disk().await?;
        self.ask(Request::Release(wire::Release {
            disk: disk.clone(),
            volume: name.into(),
            directory: name.into(),
            ..Default::default()
        }))
        .await?;
        self.ask(Request::Erase(wire::Erase { disk, volumes: vec![name.into()] })).await?;
        self.wait_for(|report| report.erasures.is_empty().then_some(())).await
    }
}

async fn a_project_stops_its_writer_and_grows(pool: &Pool) -> Result<()> {
    assert_eq!(pool.create("data", Limit::Auto, 256 * MI).await?, Limit::Project);
    pool.create("neighbour", Limit::Project, 16 * MI).await?;
    assert_eq!(pool.report().await?.space.context("no account")?.held.div_ceil(MI), 272);
    let file = File::create(format!("{}/data/file", pool.path))?;
    // Not root, which ext4 lets past a limit. Each line of input has it write until it is stopped.
    let script = "while read -r _; do dd if=/dev/zero bs=1M 2>/dev/null; echo stopped >&2; done";
    let mut command = Command::new("sh");
    let mut writer = command
        .args(["-c", script])
        .uid(1000)
        .stdin(Stdio::piped())
        .stdout(file.try_clone()?)
        .stderr(Stdio::piped())
        .spawn()?;
    let (mut go, mut stops) =
        (writer.stdin.take().context("no input")?, BufReader::new(writer.stderr.take().context("no output")?).lines());
    let mut fill = || {
        writeln!(go)?;
        stops.next().context("the writer has ended")??;
        anyhow::Ok(file.metadata()?.len() / MI)
    };

    let written = fill()?;
    assert!((250..=256).contains(&written), "{written}Mi");
    fs::write(format!("{}/neighbour/file", pool.path), vec![1; 8 << 20])?;
    sh("sync")?;
    assert_eq!(pool.usage("neighbour").await?, (8, 2));

    let rules = Some(wire::PoolRules::default());
    let call = wire::Expand {
        disk: pool.disk().await?,
        volume: "data".into(),
        bytes: 300 * MI,
        rules,
        neighbours: Vec::new(),
    };
    pool.ask(Request::Expand(call)).await?;
    let written = fill()?;
    assert!((294..=300).contains(&written), "{written}Mi");

    drop((go, file, command));
    writer.wait()?;
    pool.erase("data").await?;
    assert_eq!(
        sh(&format!("cd {}; ls . .holdfast/erasing | grep -v :; wc -c <neighbour/file", pool.path))?,
        "neighbour\n\n8388608"
    );
    Ok(())
}

/// Takes the volume that the test above has left, with 8Mi of its 16Mi used.
async fn a_project_moves_with_its_limit(pool: &mut Pool, path: &str) -> Result<()> {
    let old = format!("{}/neighbour", pool.path);
    pool.move_to(path, "neighbour", 16 * MI).await?;
    assert!(fs::symlink_metadata(old).is_err() && fs::read(format!("{path}/neighbour/file"))? == vec![1; 8 << 20]);
    let more = File::create(format!("{path}/neighbour/more"))?;
    let mut writer = Command::new("dd");
    writer
        .args(["if=/dev/zero", "bs=1M", "count=32"])
        .uid(1000)
        .stdout(more.try_clone()?)
        .stderr(Stdio::null())
        .status()?;
    let written = more.metadata()?.len() / MI;
    assert!((5..=8).contains(&written), "{written}Mi");
    Ok(())
}

#[tokio::test]
async fn xfs_project_quotas_hold_and_their_absence_is_reported() -> Result<()> {
    let mut pool = Pool::on("vda", "mkfs.xfs -q", "-t xfs -o prjquota")?;
    a_project_stops_its_writer_and_grows(&pool).await?;
    a_project_moves_with_its_limit(&mut pool, "/mnt/vda/other").await?;

    sh("umount /mnt/vda; mount -t xfs -o pqnoenforce /dev/vda /mnt/vda")?;
    let refusal = pool.create("other", Limit::Project, MI).await.err().context("the limit was dropped")?;
    assert!(refusal.to_string().contains("prjquota"), "{refusal}");
    assert!(pool.wait_for(|mut report| report.volume_faults.remove("neighbour")).await?.contains("not in force"));
    Ok(())
}

#[tokio::test]
async fn ext4_project_quotas_hold() -> Result<()> {
    let mut pool = Pool::on("vdb", "mkfs.ext4 -q -O project,quota", "-t ext4 -o prjquota")?;
    a_project_stops_its_writer_and_grows(&pool).await?;
    a_project_moves_with_its_limit(&mut pool, "/mnt/vdb/other").await
}

#[tokio::test]
async fn a_subvolume_and_an_image_tell_their_usage_and_a_read_only_subvolume_is_erased() -> Result<()> {
    let pool = Pool::on("vdc", "mkfs.btrfs -q", "-t btrfs")?;
    sh("btrfs quota enable /mnt/vdc; btrfs quota rescan -w /mnt/vdc")?;
    assert_eq!(pool.create("subvolume", Limit::Auto, 64 * MI).await?, Limit::Btrfs);
    pool.create("image", Limit::Image, 64 * MI).await?;
    let empty = pool.usage("image").await?;

    for folder in ["subvolume", "image/mnt/data"] {
        fs::write(format!("{}/{folder}/file", pool.path), vec![1; 8 << 20])?;
    }
    sh("sync")?;

    assert_eq!(pool.usage("subvolume").await?, (8, 2));
    assert_eq!(pool.usage("image").await?, (empty.0 + 8, empty.1 + 1));
    sh(&format!("cd {}/subvolume; btrfs subvolume snapshot -r . frozen", pool.path))?;
    pool.erase("subvolume").await?;
    pool.erase("image").await?;
    assert_eq!(sh(&format!("ls {}; cat /sys/block/loop*/loop/backing_file 2>/dev/null || true", pool.path))?, "");
    Ok(())
}
