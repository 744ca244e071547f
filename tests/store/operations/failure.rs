//! Catches a panic without printing it, since the shrinker causes hundreds.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

#[derive(Clone, Debug)]
pub struct Failure {
    /// The source location of the panic. Failures with equal locations count as the same bug.
    pub location: String,
    pub message: String,
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static FIRST_FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// Runs `test`, and returns the first panic on this thread, even one that the engine caught.
pub fn catch_failure(test: impl FnOnce()) -> Option<Failure> {
    install_panic_hook();
    IS_CATCHING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(test));
    IS_CATCHING.set(false);
    let failure = FIRST_FAILURE.take();
    if let (None, Err(payload)) = (&failure, result) {
        // `resume_unwind` bypasses the hook. The thread that panicked has printed its message.
        panic::resume_unwind(payload);
    }
    failure
}

/// Panics outside `catch_failure`, such as those of other tests, still reach the previous hook.
fn install_panic_hook() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                return previous_hook(info);
            }
            let failure = Failure {
                location: info.location().map(ToString::to_string).unwrap_or_default(),
                message: info.payload_as_str().unwrap_or_default().to_owned(),
            };
            FIRST_FAILURE.with_borrow_mut(|first| _ = first.get_or_insert(failure));
        }));
    });
}
