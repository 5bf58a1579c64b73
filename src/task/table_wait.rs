//! Whether a table has been read to where it ended when the task's records were read. Only then is a row missing.
//!
//! The worker asks Kafka for the table's ends, and the answer serves every record that was read before the question.
//! Whatever a task runs, be it a held record or a window's result, stems from records that it has begun. So it is
//! enough to know how far it has begun each input, and no record carries a mark.

use super::{Input, Task};
use crate::base::record::NextOffset;

pub struct TableWait {
    /// No record from this offset on has met the steps. There is one for each input.
    begun_to: Vec<NextOffset>,
    /// There is one for each table, or none in a dry run, whose tables are whole.
    tables: Vec<Coverage>,
    /// The task's next piece of work waits for this table. It begins no record meanwhile, or no answer would catch up.
    pub awaited: Option<usize>,
}

/// How far the task had read each input at two of the worker's questions about a table.
#[derive(Clone, Default)]
struct Coverage {
    asked: Option<Vec<NextOffset>>,
    /// The table has been read to the ends that this one found.
    confirmed: Option<Vec<NextOffset>>,
}

impl TableWait {
    pub fn new(inputs: &[Input], tables: usize) -> TableWait {
        TableWait { begun_to: read_to(inputs), tables: vec![Coverage::default(); tables], awaited: None }
    }

    /// The record of this input that lies before `next` is about to meet the steps.
    #[inline]
    pub fn begin(&mut self, input: usize, next: NextOffset) {
        self.begun_to[input] = self.begun_to[input].max(next);
    }

    #[inline]
    pub fn is_confirmed(&self, table: usize) -> bool {
        let covers = |read_to: &Vec<NextOffset>| self.begun_to.iter().zip(read_to).all(|(begun, read)| begun <= read);
        self.tables.get(table).is_none_or(|table| table.confirmed.as_ref().is_some_and(covers))
    }
}

impl Task {
    pub fn awaited_table(&self) -> Option<usize> {
        self.id.table_wait.awaited
    }

    /// The worker is about to ask where this table ends.
    pub fn note_table_question(&mut self, table: usize) {
        if let Some(coverage) = self.id.table_wait.tables.get_mut(table) {
            coverage.asked = Some(read_to(&self.inputs));
        }
    }

    /// The table has been read to the ends that the last question found. A task that opened after it gains nothing.
    pub fn confirm_table(&mut self, table: usize) {
        if let Some(coverage) = self.id.table_wait.tables.get_mut(table) {
            coverage.confirmed = coverage.asked.take();
        }
    }
}

fn read_to(inputs: &[Input]) -> Vec<NextOffset> {
    inputs.iter().map(Input::read_to).collect()
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use super::*;
    use crate::base::record::{Header, Partition, Record};
    use crate::format::codec::Catalog;
    use crate::store::table::Rows;
    use crate::store::{Checkpoint, MemoryStore, State};
    use crate::stored::offset_metadata::TierPosition;
    use crate::stored::repartition::{Carried, HEADER};
    use crate::task::{Advanced, Context, Effects, Outcome, Pace, TaskStart, TopicRules};

    const NOW_MS: i64 = 1_800_000_000_000;

    /// A task that is run as a worker runs it.
    struct Live {
        task: Task,
        rows: Vec<Rows>,
    }

    impl Live {
        fn new(steps: &str) -> Live {
            let parts = crate::task::tests::parts(&format!("steps: [{steps}]"));
            let stage = parts.into_iter().find(|part| !part.tables.is_empty()).unwrap();
            let partition = Partition::new(&stage.source.topics[0].name, 0);
            let replays = TierPosition { topic: "replays".into(), id: String::new(), next: 0, waiting: 0 };
            let start = TaskStart { tiers: vec![replays], end: Some(NextOffset(0)), ..TaskStart::default() };
            let checkpoint = Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: NOW_MS };
            let state = stage.has_state().then(|| State::new(Box::<MemoryStore>::default(), checkpoint));
            let rows = Rows::in_memory(&stage.tables);
            Live { task: Task::open(stage, partition, start, state, NOW_MS).unwrap(), rows }
        }

        fn row(&mut self, key: &str) {
            let row = Record { key: Some(key.as_bytes()), value: Some(b"1"), ..Record::default() };
            self.rows[0].put((0, &row), &Catalog::default(), &Bump::new()).unwrap();
        }

        /// Reads a record for each letter, a minute apart. A capital is of a join's other side. Returns what has settled,
        /// with `!` for a dead letter and `r` for a join's result.
        fn read(&mut self, keys: &str) -> String {
            let (arena, catalog, effects) = (&Bump::new(), &Catalog::default(), &mut Effects::default());
            let (task, tables, mut all) = (&mut self.task, &self.rows, Vec::new());
            let (rules, pace) = (&vec![TopicRules::NONE; task.id.stage.outputs.len()], &mut Pace::new(&task.id.stage));
            let context =
                Context { arena, now_ms: NOW_MS, catalog, tables, rules, missing_topics: &[], verdicts: None };
            for key in keys.as_bytes().chunks(1) {
                let offset = task.inputs[0].read_to().0;
                let timestamp = Some(NOW_MS - 3_600_000 + offset * 60_000);
                let mut carried = Vec::new();
                Carried { other_time: timestamp, ..Carried::default() }.encode(&mut carried);
                let headers =
                    &[Header { name: HEADER, value: Some(&carried) }][..usize::from(key[0].is_ascii_uppercase())];
                let record =
                    Record { offset, timestamp, key: Some(&key.to_ascii_lowercase()), value: Some(b"{}"), headers };
                all.extend(task.offer(0, (&record, true), context, effects).unwrap());
            }
            loop {
                match task.advance(context, pace, effects).unwrap() {
                    Advanced::Settled(settled) => all.push(settled),
                    Advanced::Worked => {}
                    Advanced::Waits => break,
                }
            }
            let shown = all.iter().map(|settled| match settled.outcome {
                Outcome::DeadLetter(..) => "!".to_owned(),
                Outcome::Closed => "w".to_owned(),
                _ if settled.id < 0 => "r".to_owned(),
                _ => settled.id.to_string(),
            });
            shown.collect()
        }
    }

    #[test]
    fn a_miss_counts_only_after_a_question_that_follows_its_record() {
        let mut live = Live::new("lookup: {table: users, into: user}");
        live.row("a");
        live.task.note_table_question(0);
        assert_eq!(live.read("aabac"), "01");
        live.task.confirm_table(0);
        assert_eq!((&*live.read(""), live.task.awaited_table()), ("", Some(0)));

        live.task.note_table_question(0);
        assert_eq!(live.read("ac"), "");
        live.row("b");
        live.task.confirm_table(0);
        assert_eq!((&*live.read(""), live.task.awaited_table()), ("23!5", Some(0)));
        live.row("c");
        assert_eq!((&*live.read("a"), live.task.awaited_table()), ("67", None));
    }

    #[test]
    fn a_pair_waits_for_a_row_that_was_written_before_its_second_record() {
        let mut live = Live::new("join: {with: other, into: other, after: 1h}, lookup: {table: users, into: user}");
        assert_eq!(live.read("ab"), "01");
        live.task.note_table_question(0);
        live.task.confirm_table(0);
        assert_eq!((&*live.read("A"), live.task.awaited_table()), ("2", Some(0)));
        live.row("a");
        assert_eq!((&*live.read("B"), live.task.awaited_table()), ("r3", Some(0)));
        live.task.note_table_question(0);
        live.task.confirm_table(0);
        assert_eq!((&*live.read(""), live.task.awaited_table()), ("!", None));
    }

    #[test]
    fn as_of_waits_even_for_a_row_that_is_there() {
        let mut live = Live::new("lookup: {table: users, as_of: meta.timestamp, into: user}");
        live.row("a");
        assert_eq!(live.read("aa"), "");
        live.task.note_table_question(0);
        live.task.confirm_table(0);
        assert_eq!(live.read("a"), "01");
    }

    #[test]
    fn a_result_waits_for_its_row_and_steady_input_does_not_keep_it_waiting() {
        let aggregate = "aggregate: {window: {tumbling: 1m}, grace: 0s, fields: {n: count()}}";
        let mut live = Live::new(&format!("{aggregate}, lookup: {{table: users, into: user, missing: null}}"));
        assert_eq!((&*live.read("aa"), live.task.awaited_table()), ("01", Some(0)));
        live.task.note_table_question(0);
        assert_eq!(live.read("a"), "");
        live.task.confirm_table(0);
        assert_eq!((&*live.read(""), live.task.awaited_table()), ("w2", Some(0)));
    }
}
