//! Wakes dormant workers when their stage must pause, or the instance stop.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::startup::StageRun;
use crate::kafka::Reader;

#[derive(Default)]
pub struct Alarm(Vec<Sleeper>);

struct Sleeper {
    run: Arc<StageRun>,
    /// The worker waits on it, and is the one to close it.
    reader: Weak<Reader>,
    /// Whether the stage was paused, and its keys had moved, at the last look.
    seen: [bool; 2],
}

impl Alarm {
    pub fn add(&mut self, run: &Arc<StageRun>, reader: &Arc<Reader>) {
        self.0.push(Sleeper { run: Arc::clone(run), reader: Arc::downgrade(reader), seen: [false; 2] });
    }

    pub fn wake_on_change(&mut self) {
        for Sleeper { run, reader, seen } in &mut self.0 {
            let now = [run.paused.load(Ordering::Relaxed), run.growth.have_keys_moved()];
            if std::mem::replace(seen, now) != now {
                reader.upgrade().inspect(|reader| reader.wake());
            }
        }
    }

    pub fn wake_all(&self) {
        self.0.iter().filter_map(|sleeper| sleeper.reader.upgrade()).for_each(|reader| reader.wake());
    }
}
