//! librdkafka 2.16.0 ignores the time-out of `send_offsets_to_transaction` while it waits for a group coordinator that
//! has left the cluster, until any of its connections next opens or closes. We know of no upstream issue.
//!
//! So that call runs on a thread of its own. If it overruns, the thread keeps the client until the call returns, and
//! the next session fences it. `a_call_that_hangs_is_given_up` tests our side.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::ClientError;

/// A call gets this much longer than its own time-out, so that it can report that itself.
const GRACE: Duration = Duration::from_millis(500);

type BlockingJob = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first call, and ends once this is dropped and the last call has returned.
#[derive(Default)]
pub struct OffsetSender(Option<Sender<BlockingJob>>);

impl OffsetSender {
    /// Unless the call overruns `timeout`, all that it held has been dropped when this returns.
    pub fn run(
        &mut self,
        timeout: Duration,
        call: impl FnOnce() -> Result<(), ClientError> + Send + 'static,
    ) -> Result<(), ClientError> {
        let jobs = match &self.0 {
            Some(jobs) => jobs,
            None => {
                let ((jobs, inbox), thread) = (mpsc::channel::<BlockingJob>(), std::thread::Builder::new());
                let spawned = thread.name("offset-sender".to_owned()).spawn(|| inbox.into_iter().for_each(|job| job()));
                spawned.map_err(|error| ClientError::new(Code::CriticalSystemResource, error.to_string()))?;
                self.0.insert(jobs)
            }
        };
        let (sender, answer) = mpsc::sync_channel(1);
        _ = jobs.send(Box::new(move || _ = sender.send(call())));
        let answer = answer.recv_timeout(timeout + GRACE);
        answer.unwrap_or_else(|_| Err(ClientError::timed_out("the group's coordinator did not answer")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_is_given_up() {
        let (mut sender, (_never, hang)) = (OffsetSender::default(), mpsc::channel::<()>());
        sender.run(Duration::from_secs(60), || Ok(())).unwrap();
        let hung = sender.run(Duration::from_millis(1), move || hang.recv().map_err(|_| Code::Fail.into()));
        assert!(hung.is_err_and(|error| error.is_unanswered()));
    }
}
