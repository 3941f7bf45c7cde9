//! Sorts the errors of a transfer's system calls into those that may pass, and those that end it.

use holdfast_types::{Backend, rpc::Totals};
use nix::errno::Errno;

use crate::error::CopyError;

/// Lack of memory or descriptors, a network file system that is away, and an entry that has changed under the walk.
/// Any other error would come again at the same place.
const TRANSIENT: [Errno; 18] = [
    Errno::EINTR,
    Errno::EAGAIN,
    Errno::ENOMEM,
    Errno::ENOBUFS,
    Errno::EMFILE,
    Errno::ENFILE,
    Errno::ENOLCK,
    Errno::EBUSY,
    Errno::ETIMEDOUT,
    Errno::ENOTCONN,
    Errno::ECONNABORTED,
    Errno::ECONNRESET,
    Errno::EHOSTDOWN,
    Errno::EHOSTUNREACH,
    Errno::ESTALE,
    Errno::ENOENT,
    Errno::EEXIST,
    Errno::ENOTEMPTY,
];

/// Makes an error final, unless it may pass. One of a disk that takes no writes is final already.
pub fn classify(error: CopyError) -> CopyError {
    match error {
        CopyError::Fs(error) if error.is_unwritable() || TRANSIENT.contains(&error.errno()) => CopyError::Fs(error),
        CopyError::Fs(error) if matches!(error.errno(), Errno::EIO | Errno::EUCLEAN | Errno::EBADMSG) => {
            CopyError::Damaged(error)
        }
        CopyError::Fs(error) => CopyError::Uncopyable(error),
        other => other,
    }
}

/// The hard limit of a copy.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit {
    pub backend: Backend,
    pub bytes: u64,
    pub totals: Totals,
}

impl SizeLimit {
    /// Blames the claim's size for a lack of room, where it is not the disk that is full.
    pub fn blame(self, error: CopyError) -> CopyError {
        const MI: u64 = 1 << 20;
        let Totals { bytes, entries } = self.totals;
        let needed = bytes.saturating_add(entries.saturating_mul(4096));
        let is_cause = match self.backend {
            Backend::Image => true,
            Backend::Project | Backend::Btrfs => needed > self.bytes - self.bytes / 20,
            Backend::Block => false,
        };
        match error {
            CopyError::Fs(error) if error.is_full() && is_cause => {
                let needed = needed.max(self.bytes);
                CopyError::Outgrown { limit: self.bytes, mebibytes: needed.saturating_add(needed / 16) / MI + 1 }
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use holdfast_fs::Dir;
    use holdfast_types::rpc::FailureKind::{Conflict, DiskUnfit, Transient};

    use super::*;

    fn failure(errno: Errno) -> CopyError {
        Dir::at("/".as_ref()).unwrap().failed("write", "some/file")(errno).into()
    }

    #[test]
    fn an_error_is_final_unless_it_is_known_to_pass_and_keeps_its_path() {
        for errno in (1..134).map(Errno::from_raw) {
            let classified = classify(failure(errno));
            assert_eq!(classified.kind() == Transient, TRANSIENT.contains(&errno), "{errno}");
            assert!(classified.to_string().contains("/some/file"), "{classified}");
        }
        let kinds =
            [Errno::EFBIG, Errno::EIO, Errno::EDQUOT, Errno::ENOMEM].map(|errno| classify(failure(errno)).kind());
        assert_eq!(kinds, [Conflict, DiskUnfit, DiskUnfit, Transient]);
    }

    #[test]
    fn a_quota_is_blamed_only_for_a_copy_that_comes_near_it() {
        let blamed = |bytes| {
            let size_limit =
                SizeLimit { backend: Backend::Project, bytes: 100 << 20, totals: Totals { bytes, entries: 1 } };
            size_limit.blame(failure(Errno::ENOSPC)).to_string()
        };
        assert!(blamed(160 << 20).contains("at least 171Mi") && blamed(10 << 20).contains("no space is left"));
    }
}
