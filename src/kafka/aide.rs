//! A thread for a call of librdkafka's that may never return.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

type BlockingJob = Box<dyn FnOnce() + Send>;

/// Its thread ends once this is dropped and the last job has returned.
pub struct Aide(Sender<BlockingJob>);

impl Aide {
    pub fn start() -> io::Result<Aide> {
        let (jobs, inbox) = mpsc::channel::<BlockingJob>();
        std::thread::Builder::new().name("aide".to_owned()).spawn(move || inbox.into_iter().for_each(|job| job()))?;
        Ok(Aide(jobs))
    }

    /// `None` if the job is still running after `limit`. Otherwise all that it held has been dropped.
    pub fn run<T: Send + 'static>(&self, limit: Duration, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, answer) = mpsc::sync_channel(1);
        self.0.send(Box::new(move || _ = sender.send(job()))).ok()?;
        answer.recv_timeout(limit).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_hangs_is_given_up() {
        let (aide, (_never, hang)) = (Aide::start().unwrap(), mpsc::channel::<()>());
        assert_eq!(aide.run(Duration::from_secs(60), || 7), Some(7));
        assert_eq!(aide.run(Duration::from_millis(1), move || hang.recv()), None);
    }
}
