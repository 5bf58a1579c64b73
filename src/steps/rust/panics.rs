//! A panic in a user's code is its record's error. Its message may quote the record, and so goes nowhere.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::Error;

thread_local! {
    static IS_IN_STEP: Cell<bool> = const { Cell::new(false) };
}

/// The engine's own data cannot be left half changed, since `code` is given only copies.
pub fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, Error> {
    let was_in_step = IS_IN_STEP.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(code));
    IS_IN_STEP.set(was_in_step);
    result.map_err(|_| Error::invalid("the step panicked"))
}

/// From now on, a step's panic is logged by its place alone. Others are reported as before.
pub fn hide_messages() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if IS_IN_STEP.get() {
            tracing::error!(at = panic.location().map(ToString::to_string), "a step panicked");
        } else {
            usual(panic);
        }
    }));
}
