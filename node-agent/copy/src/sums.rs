//! The hashes by which two ends find the blocks of a file that differ.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use twox_hash::XxHash3_128;

/// A page of most databases.
pub const BLOCK: u64 = 8 << 10;
/// Compared in one exchange. Reading it takes longer than a round trip.
pub const WINDOW: u64 = 32 << 20;

/// One for each block of the range, as far as the file reaches. `buffer` holds a whole number of blocks.
pub fn sums(file: &File, range: Range<u64>, buffer: &mut [u8]) -> io::Result<Vec<u128>> {
    let (mut sums, step) = (Vec::new(), buffer.len());
    for start in range.clone().step_by(step) {
        let chunk = &mut buffer[..(range.end - start).min(step as u64) as usize];
        match file.read_exact_at(chunk, start) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        sums.extend(chunk.chunks(BLOCK as usize).map(XxHash3_128::oneshot));
    }
    Ok(sums)
}
