//! The recipe in deploy/examples/backup. It runs alone, since its pods may go to any node.

mod s3;

use anyhow::{Context, Result, ensure};
use holdfast_integration::lab::{kubectl, lab};
use holdfast_integration::product::deploy_path;
use holdfast_integration::{Claim, Class, Objects, SHARED_NODE, Test, Volume, plugin, snapshot, wait_for, wait_until};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::s3::{PASSWORD, S3};

const CLAIM: &str = "data-database-0";
/// Files that only their owner may read, as a database has.
const FILL: &str = "mkdir db; head -c 3000000 /dev/urandom >db/table; ln -s db/table link
    chown -hR 999:998 .; chmod 600 db/table; chmod 2700 db; chmod 750 .";
const DESCRIBE: &str = "find . -printf '%p %y %U:%G %m %l\n' | sort; sha256sum db/table";

#[test]
fn the_recipe_backs_up_prunes_cleans_up_and_restores() -> Result<()> {
    Test::exclusive(|t| {
        snapshot::install()?;
        let images = [("rancher/kubectl:v1.34.1", "kubectl"), ("restic/restic:0.18.1", "restic")];
        let mut changes = vec![("0 3 * * *", "@every 1s".to_owned())];
        for (image, program) in images {
            changes.push((image, lab(&["tool-image", program])?));
        }
        let s3 = S3::start()?;
        let site = |namespace: String, password| Site::open(namespace, &changes, &s3, password);
        let (good, bad) = (site(t.namespace().to_owned(), PASSWORD)?, site(t.second_namespace()?, "wrong")?);
        good.apply("init.yaml")?;
        let (claim, volume) = good.fill(t)?;
        let (_, bystander) = bad.fill(t)?;
        let (original, untouched) = (describe(&volume)?, describe(&bystander)?);
        good.wait_end("backup-init", "Complete")?;

        // Of three backups of one day, the first is kept as the oldest, and the last as that day's.
        let old = |hour| back_up_at(&s3, &format!("2020-01-01 {hour}:00:00"));
        let (first, second, third) = (old(10)?, old(11)?, old(12)?);
        let blobs = s3.restic(&["list", "blobs"])?;

        let (run, failing_run) = (good.run_once()?, bad.run_once()?);
        good.wait_end(&run, "Complete")?;
        good.wait_clean()?;
        let kept: Vec<Value> = serde_json::from_str(&s3.restic(&["snapshots", "--json"])?)?;
        let ids: Vec<_> = kept.iter().filter_map(|it| it["id"].as_str()).collect();
        assert!(matches!(ids[..], [a, b, _] if a == first && b == third), "{second} should have gone: {kept:?}");
        let pruned = s3.restic(&["list", "blobs"])?;
        assert!(blobs.lines().any(|blob| !pruned.contains(blob)), "no data was pruned");

        bad.wait_end(&failing_run, "Failed")?;
        let log = bad.kubectl(&["logs", &format!("job/{failing_run}"), "-c", "log"])?;
        assert!(log.contains("wrong password"), "{log}");
        bad.wait_clean()?;

        // Nothing but the repository is left of the data, as in a new cluster.
        claim.delete_and_wait_erased()?;
        let new = site(t.second_namespace()?, PASSWORD)?;
        new.apply("restore.yaml")?;
        bad.apply("restore.yaml")?;
        new.wait_end("restore", "Complete")?;
        let restored = Volume::named(&new.kubectl(&["get", "pvc", CLAIM, "-o=jsonpath={.spec.volumeName}"])?)?;
        assert_eq!(describe(&restored)?, original);

        bad.wait_end("restore", "Failed")?;
        assert!(bad.kubectl(&["logs", "job/restore", "-c", "check"])?.contains("not empty"));
        assert_eq!(describe(&bystander)?, untouched);
        Ok(())
    })
}

fn describe(volume: &Volume) -> Result<String> {
    volume.node.sh(&format!("cd {}; {DESCRIBE}", volume.path))
}

/// Adds a backup of /data with that time and with data of its own, and returns its ID.
fn back_up_at(s3: &S3, time: &str) -> Result<String> {
    let source = ["--stdin-filename=data", "--stdin-from-command", "--", "echo", time];
    let printed = s3.restic(&[&["backup", "--json", "--host=holdfast", "--time", time], &source[..]].concat())?;
    let summary: Value = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    Ok(summary["snapshot_id"].as_str().context("restic names no backup")?.to_owned())
}

/// A namespace with the Secret, in which the recipe is used.
struct Site<'a> {
    namespace: String,
    changes: &'a [(&'static str, String)],
}

impl<'a> Site<'a> {
    fn open(namespace: String, changes: &'a [(&'static str, String)], s3: &S3, password: &str) -> Result<Self> {
        let variables = Value::from_iter(s3.variables(password));
        Objects::<Secret>::within(&namespace)
            .create(json!({"metadata": {"name": "restic"}, "stringData": variables}))?;
        Ok(Self { namespace, changes })
    }

    fn kubectl(&self, args: &[&str]) -> Result<String> {
        kubectl(&[&["-n", &self.namespace], args].concat())
    }

    /// Applies a file as it is shipped, but for its images and its schedule.
    fn apply(&self, name: &str) -> Result<()> {
        let shipped = std::fs::read_to_string(deploy_path("examples/backup").join(name))?;
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, self.changes.iter().fold(shipped, |text, (from, to)| text.replace(from, to)))?;
        self.kubectl(&["apply", "-f", &file.path().to_string_lossy()]).map(drop)
    }

    fn fill(&self, t: &Test) -> Result<(Claim, Volume)> {
        let draft = t.claim(CLAIM, &Class::shipped()).within(&self.namespace).size("100Mi");
        let (claim, volume) = draft.provision(SHARED_NODE)?;
        volume.node.sh(&format!("cd {}; {FILL}", volume.path))?;
        Ok((claim, volume))
    }

    /// Lets the schedule start one Job, and returns its name.
    fn run_once(&self) -> Result<String> {
        self.apply("schedule.yaml")?;
        let schedules = Objects::<CronJob>::within(&self.namespace);
        let job = wait_for("the schedule to start a Job", || {
            Ok(schedules.get("backup")?.status.and_then(|it| it.active?.pop()?.name))
        })?;
        schedules.patch("backup", json!({"spec": {"suspend": true}}))?;
        Ok(job)
    }

    fn wait_end(&self, job: &str, expected: &str) -> Result<()> {
        let end = wait_for(&format!("Job {job} to end"), || {
            let conditions = Objects::<Job>::within(&self.namespace).get(job)?.status.and_then(|it| it.conditions);
            Ok(conditions.into_iter().flatten().map(|it| it.type_).find(|it| it == "Complete" || it == "Failed"))
        });
        let logs = || self.kubectl(&["logs", "--selector=job-name", "--all-containers", "--prefix", "--ignore-errors"]);
        let is_expected = end.as_ref().is_ok_and(|end| end == expected);
        ensure!(is_expected, "Job {job} is {end:?}, not {expected}:\n{}", logs()?);
        Ok(())
    }

    /// Waits until a run has left no snapshot, upload, claim or volume.
    fn wait_clean(&self) -> Result<()> {
        plugin::wait_listed("snapshots", &self.namespace, 0)?;
        let volumes =
            format!("-o=jsonpath={{.items[?(@.spec.claimRef.namespace=='{}')].spec.claimRef.name}}", self.namespace);
        wait_until("only the claim that is backed up is left", || {
            let jobs = Objects::<Job>::within(&self.namespace).list("", "")?;
            Ok(jobs.iter().all(|job| job.name_any() != "backup-upload")
                && self.kubectl(&["get", "volumesnapshots,pvc", "-o=jsonpath={.items[*].metadata.name}"])? == CLAIM
                && kubectl(&["get", "pv", &volumes])? == CLAIM)
        })
    }
}
