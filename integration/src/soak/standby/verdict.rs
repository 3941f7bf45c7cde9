//! Compares what each pod wrote on either node with its volume, and with its old primary.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Case, Tally, site::Site};
use crate::soak::Feat;
use crate::standby_view::{wait_failed_over, wait_standbys};
use crate::{Claim, Node, plugin, wait_for};

/// The lines of a log, or the receipts of them.
struct Lines(Vec<String>);

/// Waits until every pod writes and has a current standby again, and then notes what has become of each life.
pub fn judge(site: &Site<'_>, case: Case, tally: &mut Tally) -> Result<()> {
    (0..).zip(&site.claims).try_for_each(|(nth, _)| site.replicas.ready(nth).map(drop))?;
    wait_standbys(site.test, None, Timestamp::now())?;
    for (nth, claim) in site.claims.iter().enumerate() {
        let life = Life { site, case, claim, pod: format!("db-{nth}") };
        let has_failed_over = claim.volume()?.node == site.standby;
        match if has_failed_over { life.check_failover() } else { life.check_staying() } {
            Ok(()) if has_failed_over => tally.feats.extend([Feat::Standby, Feat::FailedOver]),
            Ok(()) => tally.feats.push(Feat::Standby),
            Err(error) => tally.audit.lost.push(format!("{case}: {}: {error:#}", claim.name())),
        }
    }
    Ok(())
}

struct Life<'a> {
    site: &'a Site<'a>,
    case: Case,
    claim: &'a Claim,
    pod: String,
}

impl Life<'_> {
    fn check_staying(&self) -> Result<()> {
        ensure!(self.receipts(self.site.standby)?.0.is_empty(), "a pod has written to the standby");
        self.receipts(self.site.primary)?.must_be_in(&self.log()?, "the volume")
    }

    fn check_failover(&self) -> Result<()> {
        let Site { primary, standby, given_up, .. } = self.site;
        let given_up = given_up.get().context("it has failed over, although its Node was never deleted")?;
        let (old_log, instant) = (self.old_primary()?, wait_failed_over(self.claim, *standby)?);
        let (early, late, log) = (self.receipts(*primary)?, self.receipts(*standby)?, self.log()?);
        early.must_be_in(&old_log, "the old primary")?;
        late.must_be_in(&log, "the volume")?;

        let shared = log.0.iter().zip(&old_log.0).take_while(|(new, old)| new == old).count();
        let (old_times, times) = (old_log.times()?, log.times()?);
        // A line has its time before it is written, so the pause may fall between the two.
        let due = old_times.iter().filter(|time| **time <= instant).count();
        ensure!(shared == due || shared + 1 == due, "{due} lines were begun by {instant}, and the volume has {shared}");
        ensure!(log.0[shared..].iter().all(|it| !old_log.0.contains(it)), "the two copies were merged");

        let (last, first) = old_times.last().zip(times.get(shared)).context("one of the two has no line of its own")?;
        ensure!(*first > given_up, "a pod wrote to the standby at {first}, before the Node was deleted");
        // Whoever deletes the Node of a running machine has made the second writer.
        let may_overlap = self.case == Case::DeletedWhileCutOff;
        ensure!(may_overlap || last < first, "a pod wrote to the old primary at {last}, after another had begun");
        ensure!(self.receipts(*primary)?.0 == early.0, "a pod still writes to the old primary in the trash");
        Ok(())
    }

    /// The log of the copy that was left behind, once that is listed in the trash and has been told of.
    fn old_primary(&self) -> Result<Lines> {
        let Site { test, primary, pool, .. } = self.site;
        let name = wait_for("the old primary to be listed", || {
            let mut rows = plugin::list("trash", test.namespace())?.into_iter();
            let own = rows.find(|it| it["claim"] == self.claim.name() && it["node"] == primary.0);
            Ok(own.filter(|it| it["oldCopy"] == true).and_then(|it| it["name"].as_str().map(str::to_owned)))
        })?;
        self.claim.events().warning("OldPrimaryKept", &[primary.0])?;
        Ok(Lines::of(&primary.read(&format!("{}/.holdfast/trash/{name}/log", pool.path))?))
    }

    fn log(&self) -> Result<Lines> {
        Ok(Lines::of(&self.claim.volume()?.read("log")?))
    }

    fn receipts(&self, node: Node) -> Result<Lines> {
        let path = format!("{}/{}", self.site.receipts, self.pod);
        Ok(Lines::of(&node.sh(&format!("[ ! -e {path} ] || cat {path}"))?))
    }
}

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.lines().map(str::to_owned).collect())
    }

    /// In their order. A power cut may have left the log with a line that has no receipt.
    fn must_be_in(&self, log: &Self, what: &str) -> Result<()> {
        let mut rest = log.0.iter();
        let missing = self.0.iter().find(|receipt| !rest.any(|line| line == *receipt));
        ensure!(!self.0.is_empty(), "nothing was written to {what}");
        ensure!(missing.is_none(), "{what} lacks the line {missing:?}");
        Ok(())
    }

    fn times(&self) -> Result<Vec<Timestamp>> {
        let time = |line: &String| {
            let (seconds, micros) = line.split_once(' ')?.0.split_once('.')?;
            let whole = Timestamp::from_second(seconds.parse().ok()?).ok()?;
            Some(whole + SignedDuration::from_micros(micros.parse().ok()?))
        };
        self.0.iter().map(|line| time(line).with_context(|| format!("a log has the odd line {line:?}"))).collect()
    }
}
