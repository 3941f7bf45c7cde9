//! Notices a target's panics, and says which input caused them.

use std::{cell::Cell, panic, sync::Once};

thread_local!(static PANICS: Cell<u64> = const { Cell::new(0) });

/// Fails on a panic that a library has caught. Release builds abort, so there it would end the process.
pub fn forbid_caught<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            report(info);
        }));
    });
    let before = PANICS.get();
    let result = work();
    assert!(PANICS.get() == before, "a panic was caught");
    result
}

/// Prints a note if the target panics.
pub struct OnFailure<F: Fn() -> String>(pub F);

impl<F: Fn() -> String> Drop for OnFailure<F> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic = "a panic was caught"]
    fn a_target_cannot_hide_a_panic() {
        crate::repeat(1, |_| std::panic::catch_unwind(|| panic!("hidden")).is_err());
    }
}
