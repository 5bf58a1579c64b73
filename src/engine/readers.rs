//! A worker's reader, and a second one for as long as it restores state.
//!
//! A broker fills a fetch with the first partitions that have records, and a client whose queue is full fetches no
//! partition at all. So a long changelog would keep every other partition of its reader waiting.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use super::EngineError;
use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Connection, Fetch, Message, Reader, close_in_background};

/// One reader hands out at most this many records before it is the other's turn.
const TURN: usize = 256;
/// Changelogs do not cut a wait for other records short, so that wait is brief.
const WAIT_BESIDE_RESTORES: Duration = Duration::from_millis(2);
/// The next changelog waits behind the last fetch of the one before it, which finds nothing.
const RESTORE_FETCH_WAIT_MS: &str = "10";

pub struct Readers {
    /// It reads the tasks' inputs and the tables.
    pub inputs: Arc<Reader>,
    changelogs: RefCell<Option<Reader>>,
    connect: Box<dyn Fn() -> Result<Reader, EngineError> + Send>,
    /// This many changelogs are being read.
    restores: Cell<usize>,
    turns: Cell<Turns>,
}

#[derive(Clone, Copy, Default)]
struct Turns {
    is_changelogs: bool,
    handed_out: usize,
    /// The changelogs' last turn ended before their records did.
    has_more_changes: bool,
}

impl Readers {
    /// The arguments are those that `inputs` was made with.
    pub fn new(inputs: Arc<Reader>, connection: &Connection, id: &str, share: usize) -> Readers {
        let (mut connection, id) = (connection.clone(), id.to_owned());
        connection.consumer.insert("fetch.wait.max.ms".to_owned(), RESTORE_FETCH_WAIT_MS.to_owned());
        let connect = Box::new(move || Ok(Reader::of_worker(&connection, &id, share)?));
        let (changelogs, restores, turns) = Default::default();
        Readers { inputs, changelogs, connect, restores, turns }
    }

    pub fn start_restore(&self, topic_id: &str, changelog: &Partition, from: NextOffset) -> Result<(), EngineError> {
        match &mut *self.changelogs.borrow_mut() {
            Some(reader) => reader,
            none => none.insert((self.connect)()?),
        }
        .start_in(topic_id, changelog, from)?;
        self.restores.update(|count| count + 1);
        Ok(())
    }

    pub fn stop_restore(&self, changelog: &Partition) -> Result<(), EngineError> {
        self.restores.update(|count| count - 1);
        Ok(self.changelogs.borrow().as_ref().expect("the restore has been started").stop(changelog)?)
    }

    /// During a restore, `None` only means that one of the readers had nothing.
    #[inline]
    pub fn poll<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Message<'_>>) -> T) -> Option<T> {
        if self.restores.get() == 0 && self.changelogs.borrow().is_some() {
            close_in_background(self.changelogs.take());
        }
        let changelogs = self.changelogs.borrow();
        // There is one call, so that `take` is compiled into it.
        let (reader, wait) = match &*changelogs {
            None => (&*self.inputs, wait),
            Some(reader) if self.turns.get().is_changelogs => (reader, Duration::ZERO),
            Some(_) => (&*self.inputs, self.turns.get().wait_for_inputs(wait)),
        };
        let taken = reader.poll(wait, take);
        if changelogs.is_some() {
            self.turns.update(|turns| turns.after(taken.is_some()));
        }
        taken
    }
}

impl Turns {
    fn wait_for_inputs(self, wanted: Duration) -> Duration {
        if self.has_more_changes { Duration::ZERO } else { wanted.min(WAIT_BESIDE_RESTORES) }
    }

    fn after(self, has_handed_out: bool) -> Turns {
        if has_handed_out && self.handed_out + 1 < TURN {
            return Turns { handed_out: self.handed_out + 1, ..self };
        }
        let has_more_changes = self.is_changelogs && has_handed_out;
        Turns { is_changelogs: !self.is_changelogs, handed_out: 0, has_more_changes }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::mocking::MockCluster;

    use super::*;
    use crate::kafka::topic_id::NIL;
    use crate::kafka::{Outgoing, Produce, Producer};

    const PATIENCE: Duration = Duration::from_secs(180);
    const CHANGES: usize = 20 * TURN;

    #[test]
    fn a_restore_neither_keeps_inputs_from_being_fetched_nor_from_being_handed_out() {
        let (cluster, topics) = (MockCluster::new(1).unwrap(), ["changelog", "input"].map(str::to_owned));
        topics.iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
        let consumer = [("queued.min.messages".to_owned(), "100".to_owned())].into();
        let connection = Connection { brokers: cluster.bootstrap_servers(), consumer, ..Connection::default() };
        let mut producer = Producer::new(&connection, None, &topics, 1_000_000).unwrap();
        let mut write = |topic, count| {
            (0..count).for_each(|_| producer.send(|| Outgoing::new((topic, Some(0)), None, None, &[])).unwrap());
            producer.flush().unwrap();
        };
        let (changelog, input) = (Partition::new("changelog", 0), Partition::new("input", 0));
        let inputs = Arc::new(Reader::of_worker(&connection, "w", 1).unwrap());
        let (readers, began) = (Readers::new(inputs, &connection, "w", 1), Instant::now());
        let is_input = |fetch: Fetch<Message<'_>>| match fetch {
            Fetch::Record(message) => Some(message.is_from(&input)),
            _ => None,
        };
        let next = |poll: &dyn Fn() -> Option<Option<bool>>| loop {
            assert!(began.elapsed() < PATIENCE);
            if let Some(is_input) = poll().flatten() {
                return is_input;
            }
        };
        let wait = Duration::from_millis(10);

        write(0, CHANGES);
        readers.start_restore(NIL, &changelog, NextOffset(0)).unwrap();
        assert!(!next(&|| readers.poll(wait, is_input)));
        // The changelog has filled its queue, and nothing is taken from that until the inputs have been fetched.
        write(1, 2);
        readers.inputs.start_in(NIL, &input, NextOffset(0)).unwrap();
        assert!(next(&|| readers.inputs.poll(wait, is_input)));
        let changes_ahead = (0..).take_while(|_| !next(&|| readers.poll(wait, is_input))).count();
        assert!(changes_ahead <= TURN, "{changes_ahead}");

        readers.stop_restore(&changelog).unwrap();
        readers.poll(Duration::ZERO, is_input);
        assert!(readers.changelogs.borrow().is_none());
    }

    #[test]
    fn a_backlog_of_inputs_shares_the_worker_with_a_restore_and_none_waits_while_the_other_has_records() {
        let turns =
            Vec::from_iter(std::iter::successors(Some(Turns::default()), |it| Some(it.after(true))).take(4 * TURN));
        assert_eq!(turns.iter().filter(|it| it.is_changelogs).count(), 2 * TURN);
        assert!(turns[2 * TURN].wait_for_inputs(PATIENCE).is_zero());
        assert_eq!(turns[TURN].after(false).wait_for_inputs(PATIENCE), WAIT_BESIDE_RESTORES);
    }
}
