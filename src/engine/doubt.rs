//! A broker that was deposed while it stood still, or that has not yet heard of a topic, answers from its past.
//! So what looks like a loss is believed only once it has lasted.

use std::time::{Duration, Instant};

use super::EngineError;

pub const LASTING: Duration = Duration::from_secs(5);
pub const PAUSE: Duration = Duration::from_millis(500);
/// Errors further apart than this are not the same trouble.
const FORGOTTEN: Duration = Duration::from_secs(60);

/// When such an error was first and last met.
#[derive(Default)]
pub struct Doubt(Option<(Instant, Instant)>);

impl Doubt {
    /// Whether to ask again, rather than end the run with this error.
    pub fn forgives(&mut self, error: &EngineError, now: Instant) -> bool {
        if !error.may_be_stale() {
            return error.is_passing();
        }
        let since = self.0.filter(|(_, last)| now - *last < FORGOTTEN).map_or(now, |(since, _)| since);
        self.0 = Some((since, now));
        now - since < LASTING
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}

/// Asks until the answer shows no loss, or the loss has lasted.
pub fn doubting<T>(ask: impl Fn() -> Result<T, EngineError>) -> Result<T, EngineError> {
    let mut doubt = Doubt::default();
    loop {
        match ask() {
            Err(error) if error.may_be_stale() && doubt.forgives(&error, Instant::now()) => std::thread::sleep(PAUSE),
            answer => return answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_believed_once_it_has_lasted() {
        let (mut doubt, loss, began) = (Doubt::default(), EngineError::Topics(Vec::new()), Instant::now());
        let mut forgives_at = |seconds| doubt.forgives(&loss, began + Duration::from_secs(seconds));
        assert_eq!([0, 4, 6, 100].map(&mut forgives_at), [true, true, false, true]);
        assert!(!doubt.forgives(&EngineError::NotDrained, began));
    }
}
