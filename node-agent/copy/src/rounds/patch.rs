//! Sends the parts of one file that its copy lacks.

use std::{fs::File, ops::Range, sync::atomic::Ordering};

use nix::sys::stat::FileStat;

use super::bases::{Base, Change, Changes};
use crate::{
    error::CopyError,
    frame::{Body, Entry, EntryStamp, Frame, Reply},
    sender::Sender,
    sums::{BLOCK, WINDOW, sums},
    walk::next_extent,
};

/// To send this much takes no longer than to ask about it.
pub const SMALL: u64 = 32 << 10;

pub struct Patch<'a, 'b> {
    sender: &'b mut Sender<'a>,
    file: &'b File,
    stat: &'b FileStat,
    mark: EntryStamp,
    compared: u64,
    /// The run of data that was found last. To find its end again would walk all of its extents.
    data: Range<u64>,
}

impl<'a, 'b> Patch<'a, 'b> {
    /// `base` is what the round before has sent, and `reflink` is read in place of the file. Gives the bytes compared.
    ///
    /// If the file shrinks meanwhile, the copy gets a wrong end, and the next round a new stamp.
    pub fn send(
        sender: &'b mut Sender<'a>,
        entry: Entry,
        source: (&'b File, &'b FileStat),
        base: Option<&Base>,
        reflink: Option<&'b Base>,
    ) -> Result<u64, CopyError> {
        let (file, stat) = reflink.map_or(source, |it| (&it.file, &it.stat));
        let (size, mark) = (stat.st_size.cast_unsigned(), entry.mark.clone());
        let Reply::Has(has) = sender.sink.ask(Frame::Patch(Entry { body: Body::File { size }, ..entry }))? else {
            return Err(CopyError::Malformed("an answer out of turn"));
        };
        // Addresses say nothing of what is not on the disk yet.
        let is_fixed = || reflink.is_some() || (sender.source.is_sealed && file.sync_data().is_ok());
        let base = base.filter(|base| base.stat.st_size.cast_unsigned() == has && is_fixed());
        let (mut it, common) = (Self { sender, file, stat, mark, compared: 0, data: 0..0 }, has.min(size));
        match base {
            Some(base) => {
                let mut changes = Changes::new([&base.file, file], common);
                while let Some((range, change)) =
                    changes.next().map_err(it.sender.walk.dir().failed_on("map", &it.mark.name))?
                {
                    it.each_run(range, if change == Change::Written { Self::overwrite } else { Self::compare })?;
                }
            }
            None => it.each_run(0..common, Self::compare)?,
        }
        it.sender.data(file, &it.mark, stat, common).map(|()| it.compared)
    }

    /// Has `level` see to each run of data in the range, and sends the holes between them.
    fn each_run(
        &mut self,
        range: Range<u64>,
        level: fn(&mut Self, Range<u64>) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let mut at = range.start;
        while at < range.end {
            self.sender.source.watch.advance()?;
            if at >= self.data.end {
                let run = next_extent(self.file, self.stat, at);
                let run = run.map_err(self.sender.walk.dir().failed_on("read", &self.mark.name))?;
                self.data = run.unwrap_or(u64::MAX..u64::MAX);
            }
            let run = self.data.start.clamp(at, range.end)..self.data.end.min(range.end);
            if at < run.start {
                self.sender.sink.put(Frame::Hole(at..run.start))?;
            }
            at = run.end;
            level(self, run)?;
        }
        Ok(())
    }

    fn overwrite(&mut self, run: Range<u64>) -> Result<(), CopyError> {
        self.sender.run(self.file, &self.mark, run).map(drop)
    }

    /// Both ends read the run at the same time.
    fn compare(&mut self, run: Range<u64>) -> Result<(), CopyError> {
        if run.end - run.start <= SMALL {
            return self.overwrite(run);
        }
        for start in run.clone().step_by(WINDOW as usize) {
            self.sender.source.watch.advance()?;
            let (window, mut own) = (start..run.end.min(start + WINDOW), Vec::new());
            let Sender { sink, buffer, walk, .. } = &mut *self.sender;
            let mut read = || {
                own = sums(self.file, window.clone(), buffer).map_err(walk.dir().failed_on("read", &self.mark.name))?;
                Ok(())
            };
            let Reply::Sums(theirs) = sink.ask_during(Frame::Compare(window.clone()), &mut read)? else {
                return Err(CopyError::Malformed("an answer out of turn"));
            };
            let (length, sent_before) = (window.end - window.start, self.sender.sent);
            let differs = |nth: &u64| own.get(*nth as usize).is_none_or(|sum| theirs.get(*nth as usize) != Some(sum));
            let mut blocks = 0..length.div_ceil(BLOCK);
            while let Some(first) = blocks.find(differs) {
                let end = blocks.find(|nth| !differs(nth)).map_or(window.end, |nth| start + nth * BLOCK);
                self.overwrite(start + first * BLOCK..end)?;
            }
            self.sender.source.progress.fetch_add(length - (self.sender.sent - sent_before), Ordering::Relaxed);
            self.compared += length;
        }
        Ok(())
    }
}
