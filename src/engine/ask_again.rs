//! The one policy for asking Kafka again.
//!
//! An outage is waited out. A loss is believed only once every answer for five seconds has shown it, since a broker
//! that was deposed while it stood still, or that has not yet heard of a topic, answers from its past. Any other error
//! needs a person. `a_broker_that_has_not_heard_of_a_table_yet_is_asked_again` and
//! `a_drain_outlasts_a_stale_answer_about_its_table` play such answers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::EngineError;
use super::incompatible_change::IncompatibleChange::{ChangelogLost, ReplaysLost, TierLost};
use crate::ops::control::Misfit;

/// The time from one question to the next.
pub const PAUSE: Duration = Duration::from_millis(500);
const BELIEVED_AFTER: Duration = Duration::from_secs(5);
/// Answers that are further apart than this do not confirm each other.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// An instance that starts in an outage exits after this, so that whatever runs it can see the trouble.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// The policy for one question. It does no waiting, so a loop that must not block can use it.
#[derive(Default)]
pub struct AskAgain {
    /// When the answers first and last showed a loss.
    loss: Option<(Instant, Instant)>,
}

impl AskAgain {
    /// Whether to ask again after [`PAUSE`], rather than end the run with this error.
    pub fn allows(&mut self, error: &EngineError, now: Instant) -> bool {
        let earlier = self.loss.take().filter(|(_, last)| now - *last < FORGOTTEN_AFTER);
        if !may_be_stale(error) {
            return is_outage(error);
        }
        let since = earlier.map_or(now, |(since, _)| since);
        self.loss = Some((since, now));
        now - since < BELIEVED_AFTER
    }

    /// Whether the last answer showed a loss.
    pub fn suspects_loss(&self) -> bool {
        self.loss.is_some()
    }

    /// Notes that the question has had a good answer.
    pub fn clear(&mut self) {
        self.loss = None;
    }
}

/// Asks until the answer shows no loss, or the loss has lasted. An outage is left to the caller.
pub fn confirm_loss<T>(ask: impl FnMut() -> Result<T, EngineError>) -> Result<T, EngineError> {
    repeat(ask, |_| false)
}

/// Runs one step of the start. It also waits for an outage to end, but only for a time, and not once `stop` is set.
pub fn at_start<T>(stop: &AtomicBool, step: impl FnMut() -> Result<T, EngineError>) -> Result<T, EngineError> {
    let (began, is_stopping) = (Instant::now(), || stop.load(Ordering::Relaxed));
    let is_unfit = |error: &EngineError| matches!(error, EngineError::Kafka(error) if error.is_unfit_topic());
    let waits_out = |error: &EngineError| {
        let waits = !is_unfit(error) && !is_stopping() && began.elapsed() < START_TIMEOUT;
        if waits {
            tracing::warn!(cause = %error, "cannot start yet; trying again");
        }
        waits
    };
    match repeat(step, waits_out) {
        Err(error) if is_stopping() && is_outage(&error) && !is_unfit(&error) => Err(EngineError::NotStarted),
        result => result,
    }
}

fn repeat<T>(
    mut ask: impl FnMut() -> Result<T, EngineError>,
    waits_out: impl Fn(&EngineError) -> bool,
) -> Result<T, EngineError> {
    let mut policy = AskAgain::default();
    loop {
        match ask() {
            Err(error) if policy.allows(&error, Instant::now()) && (policy.suspects_loss() || waits_out(&error)) => {}
            answer => return answer,
        }
        std::thread::sleep(PAUSE);
    }
}

/// Whether the error rests on one broker's word.
fn may_be_stale(error: &EngineError) -> bool {
    use EngineError::{Gap, MissingPartition, OffsetExpired, OffsetLost, Topics, Truncated};
    matches!(
        error,
        Topics(_) | Gap { .. } | Truncated { .. } | MissingPartition(_) | OffsetLost(_) | OffsetExpired { .. }
    ) || matches!(error, EngineError::Incompatible(TierLost { .. } | ReplaysLost(_) | ChangelogLost { .. }))
        || matches!(error, EngineError::Misfit(Misfit::TopicRecreated { .. }))
}

fn is_outage(error: &EngineError) -> bool {
    match error {
        EngineError::Kafka(error) => !error.is_permanent(),
        EngineError::Control(error) => !error.is_permanent(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::ClientError;

    fn outage() -> EngineError {
        ClientError::timed_out("no answer").into()
    }

    #[test]
    fn a_loss_is_believed_once_it_has_lasted() {
        let (mut policy, loss, began) = (AskAgain::default(), EngineError::Topics(Vec::new()), Instant::now());
        let mut allows_at = |seconds| policy.allows(&loss, began + Duration::from_secs(seconds));
        assert_eq!([0, 4, 6, 100].map(&mut allows_at), [true, true, false, true]);
        assert!(!policy.allows(&EngineError::NotDrained, began));
    }

    #[test]
    fn the_time_of_an_outage_does_not_confirm_a_loss() {
        let (mut policy, loss, began) = (AskAgain::default(), EngineError::Topics(Vec::new()), Instant::now());
        let answers = [(&loss, 0), (&outage(), 10), (&loss, 11), (&loss, 16)];
        let allowed = answers.map(|(error, seconds)| policy.allows(error, began + Duration::from_secs(seconds)));
        assert_eq!(allowed, [true, true, true, false]);
    }

    #[test]
    fn a_start_waits_for_an_outage_and_a_stale_answer_unless_it_is_stopped() {
        let mut answers = vec![Ok(7), Err(EngineError::Topics(Vec::new())), Err(outage())];
        assert_eq!(at_start(&AtomicBool::new(false), || answers.pop().unwrap()).unwrap(), 7);
        assert!(matches!(at_start::<()>(&AtomicBool::new(true), || Err(outage())), Err(EngineError::NotStarted)));
        assert!(matches!(confirm_loss::<()>(|| Err(outage())), Err(EngineError::Kafka(_))));
    }
}
