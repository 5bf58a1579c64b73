//! How a stage learns what event time its input has reached, and what the stages before it do for that.

use std::sync::Arc;

use super::{Names, Output, StageStep};

/// The event time of one stage. It is there if the stage has timers, or merges its inputs.
#[derive(Debug)]
pub struct EventClock {
    /// Upstream stages report their progress under it.
    pub id: String,
    pub grace: i64,
    /// Its records wait in the task's state, and are taken in the order of their times.
    pub merges: bool,
    /// Every stage whose records can reach this one, each after those that feed it. The stage itself is the last.
    pub chain: Vec<ChainStage>,
}

#[derive(Debug)]
pub struct ChainStage {
    pub name: String,
    pub group: String,
    pub sources: Vec<ChainSource>,
    /// It is there if what the chain reads from it comes from its timers.
    pub results: Option<ResultSpan>,
    /// Every record that reaches the clock has come from this stage.
    pub is_only_way: bool,
}

#[derive(Debug)]
pub struct ChainSource {
    pub topic: String,
    /// The stages that write it have these places in the chain. With none, its partitions are in event-time order.
    pub feeders: Vec<usize>,
}

/// How far back the event times of a timed step's results may lie, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResultSpan {
    /// This is counted from the time of the result's timer.
    pub before_timer: i64,
    /// This is counted from the results of earlier timers, and is zero where windows do not overlap.
    pub overlap: i64,
}

/// Works out the event time that a later stage will find in a record that this one writes.
#[derive(Debug)]
pub struct TimeProbe {
    pub clock: Arc<EventClock>,
    /// Records for these topics reach that stage.
    pub outputs: Vec<Output>,
    /// Only what timers bring forth says how far they have got.
    pub is_of_results: bool,
    /// The steps go by these names if they are of another stage in the file.
    pub names: Option<Names>,
    /// These come before `timed`, and touch nothing but the record.
    pub steps: Vec<StageStep>,
    pub timed: StageStep,
}

impl TimeProbe {
    /// Each takes room in an offset's metadata. A further clock waits until the stage has caught up.
    pub const MAX: usize = 4;
}

/// A stage's part in the passing of event time.
#[derive(Debug, Default)]
pub struct StageTime {
    pub clock: Option<Arc<EventClock>>,
    /// A stage that merges a user's topic finds its records' times with this.
    pub own_probe: Option<TimeProbe>,
    /// The stage keeps its partitions in step by the first.
    pub probes: Vec<TimeProbe>,
    /// A later stage's clock waits for it.
    pub is_awaited: bool,
    /// A later stage may take its event times from the timestamps of the records in these topics.
    pub timestamped: Vec<Output>,
}

impl StageTime {
    #[inline]
    pub fn merges(&self) -> bool {
        self.clock.as_ref().is_some_and(|clock| clock.merges)
    }
}
