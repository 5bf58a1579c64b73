//! Runs a task from any start and on any state. Unlike the test driver, it takes a task's refusal to go on for an answer.

use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;

use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::{CallResponse, Reply, Stage};
use crate::store::table::Rows;
use crate::store::{Changes, Checkpoint, MemoryStore, State, Store};
use crate::stored::offset_metadata::TierPosition;
use crate::task::{Advanced, Blocked, Context, Dispatcher, Effects, Input, Pace, Task, TaskStart, TopicRules};
use crate::topology::{self, Reach};

/// That of the golden files.
pub const NOW_MS: i64 = 1_772_359_207_007;
/// Far more than the few records of a run can need.
const MAX_TURNS: usize = 100_000;

pub struct Run {
    task: Task,
    dispatcher: Dispatcher,
    pace: Pace,
    tables: Vec<Rows>,
    rules: Vec<TopicRules>,
    now_ms: i64,
    /// Of every call's answer.
    pub status: u16,
}

/// Stage `t.s`, from `in` to `out`.
pub fn stage(steps: &str, on_error: &str) -> Arc<Stage> {
    let text = format!("name: t\nstages:\n  s: {{from: in, to: out, steps: [{steps}], on_error: {{{on_error}}}}}");
    let plan = topology::compile(&text, Path::new("t.yaml"), Arc::default(), Reach::Offline, &Default::default());
    plan.unwrap_or_else(|mistakes| panic!("{mistakes}")).stages.remove(0)
}

pub fn record<'a>(key: &'a str, value: &'a str) -> Record<'a> {
    let (key, value) = (Some(key.as_bytes()), Some(value.as_bytes()));
    Record { offset: 0, timestamp: Some(NOW_MS - 1000), key, value, headers: &[] }
}

/// Gives a stage one of the examples' orders.
pub fn try_stage(stage: &Arc<Stage>) {
    let order = include_str!("../../../examples/orders.jsonl").lines().next().unwrap();
    let mut run = Run::open(stage, &[], Changes::new()).unwrap();
    let outcome = run.offer(Input::SOURCE, record("k", order)).and_then(|()| run.wait(60_000));
    assert!(matches!(outcome, Ok(()) | Err(Blocked::Need(_))), "{outcome:?}");
}

impl Run {
    /// On partition 2. The first inputs after the source stand at `positions`.
    pub fn open(stage: &Arc<Stage>, positions: &[TierPosition], entries: Changes) -> Result<Run, Blocked> {
        let source = &stage.source.topics[0];
        let tiers = source.tiers.iter().chain([&source.replay]).enumerate().map(|(at, &output)| {
            let (next, waiting) = positions.get(at).map_or((0, 0), |mark| (mark.next, mark.waiting));
            TierPosition { topic: stage.topic(output).to_owned(), id: String::new(), next, waiting }
        });
        let start =
            TaskStart { topic_id: String::new(), next: NextOffset(10), tiers: tiers.collect(), ..TaskStart::default() };
        let checkpoint = Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: NOW_MS };
        let mut store = Box::<MemoryStore>::default();
        store.apply(entries, &checkpoint)?;
        let state = source.changelog.map(|_| State::new(store, checkpoint));
        Ok(Run {
            task: Task::open(Arc::clone(stage), Partition::new(&source.name, 2), start, state, NOW_MS)?,
            dispatcher: Dispatcher::new(stage, 0),
            pace: Pace::new(stage),
            tables: Rows::in_memory(&stage.tables),
            rules: vec![TopicRules::NONE; stage.outputs.len()],
            now_ms: NOW_MS,
            status: 200,
        })
    }

    /// Offers it as the input's next record.
    pub fn offer(&mut self, input: usize, record: Record<'_>) -> Result<(), Blocked> {
        let record = Record { offset: self.task.inputs()[input].read_to().0, ..record };
        let (arena, catalog, tables, rules) = (&Bump::new(), &Catalog::default(), &self.tables, &self.rules);
        let context =
            Context { arena, now_ms: self.now_ms, catalog, tables, rules, missing_topics: &[], verdicts: None };
        self.task.offer(input, (&record, true), context, &mut Effects::default())?;
        self.wait(0)
    }

    /// Moves the clock, does all that can be done then, and commits.
    pub fn wait(&mut self, millis: i64) -> Result<(), Blocked> {
        self.now_ms += millis;
        let (catalog, tables, rules, now_ms) = (&Catalog::default(), &self.tables, &self.rules, self.now_ms);
        self.task.expect_time(self.task.inputs()[Input::SOURCE].read_to(), crate::task::TimeBound::at(0, now_ms));
        self.task.sweep(now_ms)?;
        for _ in 0..MAX_TURNS {
            let context =
                Context { arena: &Bump::new(), now_ms, catalog, tables, rules, missing_topics: &[], verdicts: None };
            if !matches!(self.task.advance(context, &mut self.pace, &mut Effects::default())?, Advanced::Waits) {
                continue;
            }
            let mut tickets = Vec::new();
            let has_decided = self.dispatcher.dispatch(&mut [&mut self.task], now_ms, |ticket, _| tickets.push(ticket));
            if !has_decided && tickets.is_empty() {
                assert!(!self.task.has_windows_due(), "a window is due and does not close");
                self.task.position().offset_metadata.waiting();
                self.task.seal(&mut Effects::default());
                return Ok(self.task.commit(now_ms)?);
            }
            for ticket in tickets {
                let answer = CallResponse { status: self.status, headers: Vec::new(), body: "{}".into() };
                self.dispatcher.take_reply(ticket, Reply::Answered(answer), &mut [&mut self.task], now_ms);
            }
        }
        panic!("the task does not come to rest");
    }
}
