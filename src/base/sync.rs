//! What threads share: locks, and a limit on how often they log one thing.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A panic is reported by the thread that it ends, so the others take the lock all the same.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has threads take turns, unless one of them is stuck.
#[derive(Default)]
pub struct Turnstile {
    /// Counts the turns that have begun, and those that have ended.
    turns: Mutex<(u64, u64)>,
    ended: Condvar,
}

impl Turnstile {
    /// Runs `work` once no other runs, or once none has ended for as long as `patience`.
    pub fn in_turn<T>(&self, patience: Duration, work: impl FnOnce() -> T) -> T {
        let (mut turns, mut is_stuck) = (lock(&self.turns), false);
        while turns.0 > turns.1 && !is_stuck {
            let ended = turns.1;
            let waited = self.ended.wait_timeout_while(turns, patience, |turns| turns.1 == ended);
            turns = waited.unwrap_or_else(PoisonError::into_inner).0;
            is_stuck = turns.1 == ended;
        }
        turns.0 += 1;
        drop(turns);
        let result = work();
        lock(&self.turns).1 += 1;
        self.ended.notify_all();
        result
    }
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
    fn turns_do_not_overlap_unless_one_outlasts_the_patience() {
        let (turnstile, inside) = (Turnstile::default(), Mutex::new(()));
        let pass = || {
            turnstile
                .in_turn(Duration::from_secs(180), || inside.try_lock().map(|_held| std::thread::yield_now()).is_ok())
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert!((0..200).all(|_| pass())))));
        assert_eq!(turnstile.in_turn(Duration::ZERO, || turnstile.in_turn(Duration::ZERO, || 7)), 7);
    }

    #[test]
    fn each_subject_passes_once_in_a_period() {
        let (slow, quick) = (Throttle::new(Duration::MAX), Throttle::new(Duration::ZERO));
        assert_eq!([1, 2, 1].map(|subject| slow.allows(subject)), [true, true, false]);
        assert!(quick.allows(1) && quick.allows(1));
    }
}
