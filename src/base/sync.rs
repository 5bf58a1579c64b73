//! What threads share: locks, and a limit on how often they log one thing.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A panic is reported by the thread that it ends, so the others take the lock all the same.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets each subject through once in a period.
pub struct Throttle<S>(Duration, Mutex<Vec<(S, Instant)>>);

impl<S: PartialEq> Throttle<S> {
    pub const fn new(period: Duration) -> Self {
        Throttle(period, Mutex::new(Vec::new()))
    }

    pub fn allows(&self, subject: S) -> bool {
        let mut recent = lock(&self.1);
        recent.retain(|(_, when)| when.elapsed() < self.0);
        let is_new = recent.iter().all(|(known, _)| *known != subject);
        recent.extend(is_new.then(|| (subject, Instant::now())));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subject_passes_once_in_a_period() {
        let (slow, quick) = (Throttle::new(Duration::MAX), Throttle::new(Duration::ZERO));
        assert_eq!([1, 2, 1].map(|subject| slow.allows(subject)), [true, true, false]);
        assert!(quick.allows(1) && quick.allows(1));
    }
}
