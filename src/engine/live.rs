//! A worker's real surroundings.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bumpalo::Bump;

use super::batch::{Batch, Sealed};
use super::caller::Caller;
use super::committer::{Committer, CommitterReport};
use super::host::{
    Clock, Controls, CoverageInquiry, Delivery, EndsInquiry, GroupClient, Inquiry, LogReader, Services, Stores,
    TableInquiry, TimeInquiry, Transactions,
};
use super::opening::{self, OpeningQueries};
use super::readers::Readers;
use super::startup::StageRun;
use super::{EngineError, spawn};
use crate::base::record::{self, NextOffset, Partition, Record};
use crate::engine::metrics::Pulse;
use crate::kafka::{
    Bound, Cluster, Committed, Fetch, Generation, Isolation, Member, MemberCommand, MemberEvent, MemberMetadata,
    Message, Offsets, Reader, Rebalance, settings,
};
use crate::ops::topics::Topics;
use crate::plan::{CallRequest, EventClock, Reply, Stage};
use crate::store::table::Table;
use crate::store::{Disk, Store, StoreError};
use crate::stored::control::ControlRecord;
use crate::stored::offset_metadata::TierPosition;
use crate::task::{EndedCall, Grant, Reservation, Ticket};

/// The store of a partition that has moved away is kept this long, in case it comes back.
const STALE_STORE_MS: i64 = 6 * 3600 * 1000;
const DORMANT_WAIT: Duration = Duration::from_secs(2);

pub struct KafkaHost {
    /// This is its number among its stage's workers in this instance.
    number: usize,
    run: Arc<StageRun>,
    stop: Arc<AtomicBool>,
    member: Member,
    readers: Readers,
    committer: Committer,
    caller: Caller<Ticket>,
    grants: (mpsc::Sender<Grant>, mpsc::Receiver<Grant>),
    state_folder: PathBuf,
    /// It is opened for the first table, or the first task that has state.
    disk: Option<Disk>,
    /// Its stale stores have been discarded.
    is_swept: bool,
    /// Its fetches and heartbeats are those of an idle worker.
    waits_long: Cell<bool>,
}

impl KafkaHost {
    /// Joins the group.
    pub fn join(
        (id, number): (&str, usize),
        run: Arc<StageRun>,
        (reader, committer): (Arc<Reader>, Committer),
        (state_folder, may_create): (PathBuf, bool),
        stop: Arc<AtomicBool>,
    ) -> Result<KafkaHost, EngineError> {
        let sources = run.stage.source.topics.iter().map(|source| source.name.clone()).collect();
        let [waker, group_waker] = [(); 2].map(|()| Arc::clone(&reader));
        Ok(KafkaHost {
            caller: Caller::start(&run.stage, may_create, Arc::clone(&run.calls), move || waker.wake())?,
            grants: mpsc::channel(),
            member: Member::join(&run.cluster.connection, (id, &run.stage.group), sources, move || group_waker.wake())?,
            readers: Readers::new(reader, &run.cluster.connection, id, run.stage.memory_share),
            number,
            run,
            stop,
            committer,
            state_folder,
            disk: None,
            is_swept: false,
            waits_long: Cell::new(false),
        })
    }

    /// Asks on a thread of its own, which wakes the worker with the answer.
    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Stage, &LiveSurvey<'_>) -> T + Send + 'static,
    ) -> Result<mpsc::Receiver<T>, EngineError> {
        let ((sender, inquiry), run, reader) =
            (mpsc::channel(), Arc::clone(&self.run), Arc::clone(&self.readers.inputs));
        let offsets = self.member.offsets();
        spawn("opening", move || {
            _ = sender.send(question(&run.stage, &LiveSurvey { run: &run, offsets }));
            reader.wake();
        })?;
        Ok(inquiry)
    }

    /// `held` are the stores that are worth keeping, if that is known yet.
    fn open_store(&mut self, name: &Partition, held: Option<&[Partition]>) -> Result<Box<dyn Store>, StoreError> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            none => none.insert(Disk::open(&self.state_folder)?),
        };
        if let Some(held) = held.filter(|_| !self.is_swept) {
            disk.discard_stale(record::now_ms() - STALE_STORE_MS, held)?;
            self.is_swept = true;
        }
        disk.store(name)
    }
}

impl Clock for KafkaHost {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn now_ms(&self) -> i64 {
        record::now_ms()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

impl Controls for KafkaHost {
    fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn is_paused(&self) -> bool {
        self.run.paused.load(Ordering::Relaxed) || self.run.growth.is_paused()
    }

    fn pause_reason(&self) -> Option<String> {
        let pause = self.run.control.pause(&self.run.stage);
        pause.map(|pause| pause.reason).or_else(|| Some(self.run.growth.pause()?.cause()))
    }

    fn awaits_table_writers(&self) -> bool {
        self.run.awaits_table_writers.load(Ordering::Relaxed)
    }

    fn write_control(&self, entry: &ControlRecord) -> Result<(), EngineError> {
        Ok(self.run.control.write(entry)?)
    }

    fn count_committed(&self, batch: &Batch) {
        self.run.metrics.count_committed(&batch.tally, &batch.breakdown, &batch.event_times, record::now_ms());
        self.run.totals.log_failures(batch);
    }

    fn note_turn(&self, mut pulse: Pulse, ended: &[EndedCall]) {
        // Under KIP-848, a member that is given no partition may hear of no assignment.
        pulse.has_joined = pulse.has_joined || self.member.metadata().is_some_and(|it| it.identity.has_joined());
        self.run.metrics.note_turn(self.number, pulse, ended, Instant::now());
    }
}

impl GroupClient for KafkaHost {
    type Generation = Generation;

    fn poll_group(&mut self, wait: Duration) -> Result<Option<MemberEvent>, EngineError> {
        let event = self.member.poll(wait)?;
        if let Some(MemberEvent::Rebalance(rebalance)) = &event {
            self.run.metrics.count_rebalance(rebalance);
        }
        Ok(event)
    }

    fn tell_group(&mut self, command: MemberCommand) -> Result<(), EngineError> {
        if command == MemberCommand::ReplaceClient {
            self.run.metrics.count_rebalance(&Rebalance::Lost(Vec::new()));
        }
        Ok(self.member.execute(command)?)
    }

    fn metadata(&self) -> Option<MemberMetadata<Generation>> {
        self.member.metadata()
    }

    fn ask_coverage(&self) -> Result<CoverageInquiry, EngineError> {
        self.ask(|stage, survey| {
            let sources = stage.source.topics.iter().map(|source| &*source.name);
            Ok(survey.run.cluster.coverage(&stage.group, sources)?)
        })
    }
}

impl LogReader for KafkaHost {
    type Message<'m> = Message<'m>;

    fn inquire(&self, partitions: &[Partition]) -> Result<Inquiry, EngineError> {
        let partitions = partitions.to_vec();
        self.ask(move |stage, survey| opening::find(stage, survey, &partitions))
    }

    fn inquire_tables(&self) -> Result<TableInquiry, EngineError> {
        self.ask(|stage, survey| opening::find_tables(stage, survey))
    }

    fn inquire_table_ends(&self, table: usize) -> Result<EndsInquiry, EngineError> {
        self.ask(move |stage, survey| opening::find_table_ends(stage, survey, table))
    }

    fn survey(&self, clock: &Arc<EventClock>) -> Result<TimeInquiry, EngineError> {
        let clock = Arc::clone(clock);
        self.ask(move |_, survey| Ok(survey.run.surveyor.survey(&clock)?))
    }

    fn start(&self, topic_id: &str, partition: &Partition, from: NextOffset) -> Result<(), EngineError> {
        Ok(self.readers.inputs.start_in(topic_id, partition, from)?)
    }

    fn stop(&self, partition: &Partition) -> Result<(), EngineError> {
        Ok(self.readers.inputs.stop(partition)?)
    }

    fn start_restore(&self, topic_id: &str, changelog: &Partition, from: NextOffset) -> Result<(), EngineError> {
        self.readers.start_restore(topic_id, changelog, from)
    }

    fn stop_restore(&self, changelog: &Partition) -> Result<(), EngineError> {
        self.readers.stop_restore(changelog)
    }

    #[inline]
    fn fetch<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Self::Message<'_>>) -> T) -> Option<T> {
        self.readers.poll(wait, take)
    }

    fn dormant_wait(&self) -> Option<Duration> {
        Some(DORMANT_WAIT)
    }

    fn note_dormancy(&self, held: Option<usize>) {
        // A partition that it took over would wait for a late heartbeat and a long fetch. If it holds all, there is none.
        let may_wait_long = held.is_some_and(|held| held >= self.run.growth.source_partitions());
        if self.waits_long.replace(may_wait_long) != may_wait_long {
            let connection = &self.run.cluster.connection;
            settings::fetch_wait(connection, may_wait_long).inspect(|it| self.readers.inputs.set_fetch_wait(it));
            settings::heartbeat_interval(connection, may_wait_long)
                .inspect(|it| self.member.set_heartbeat_interval(it));
        }
    }

    fn have_keys_moved(&self) -> bool {
        self.run.growth.have_keys_moved()
    }

    fn confirm_partitions(&self) -> bool {
        self.run.growth.confirm_partitions()
    }

    fn has_replay_partition(&self, partition: &Partition) -> bool {
        self.run.growth.has_replay_partition(partition)
    }

    fn trim(&self, tier: &TierPosition, partition: i32) {
        self.run.trimmer.note(tier, partition);
    }
}

impl Delivery for Message<'_> {
    #[inline]
    fn is_from(&self, partition: &Partition) -> bool {
        Message::is_from(self, partition)
    }

    #[inline]
    fn record<'a>(&'a self, arena: &'a Bump) -> (Record<'a>, bool) {
        let headers = self.headers().map(|headers| &*arena.alloc_slice_fill_iter(headers));
        (Record { headers: headers.unwrap_or_default(), ..Message::record(self) }, headers.is_some())
    }
}

impl Transactions for KafkaHost {
    fn commit(&self, sealed: Sealed<Generation>) {
        self.committer.commit(sealed);
    }

    fn report(&self, wait: Duration) -> Option<CommitterReport<Generation>> {
        self.committer.report(wait)
    }
}

impl Services for KafkaHost {
    fn call(&self, ticket: Ticket, request: CallRequest) {
        self.caller.call(ticket, request);
    }

    fn reply(&self) -> Option<(Ticket, Reply)> {
        self.caller.reply()
    }

    fn cancel(&self, tickets: Vec<Ticket>) {
        self.caller.cancel(move |ticket| tickets.contains(ticket));
    }

    fn reserve(&self, reservation: Reservation) {
        let log = self.run.rates.as_ref().expect("a stage with a rate has a rate topic");
        log.reserve(reservation, (self.grants.0.clone(), Arc::clone(&self.readers.inputs)));
    }

    fn grant(&self) -> Option<Grant> {
        self.grants.1.try_recv().ok()
    }
}

impl Stores for KafkaHost {
    fn store(&mut self, partition: &Partition, held: &[Partition]) -> Result<Box<dyn Store>, StoreError> {
        self.open_store(partition, Some(held))
    }

    fn table_store(&mut self, table: usize) -> Result<Box<dyn Store>, StoreError> {
        // No topic can have such a name.
        let name = |table: &Arc<Table>| Partition::new(&format!("@table.{}", table.name), 0);
        let names = Vec::from_iter(self.run.stage.tables.iter().map(name));
        // Tables open before the group has said which tasks' stores are wanted.
        self.open_store(&names[table], (!self.run.stage.has_state()).then_some(&names))
    }

    fn destroy_stores(&mut self) -> Result<(), StoreError> {
        self.disk = None;
        Disk::destroy(&self.state_folder)
    }
}

struct LiveSurvey<'r> {
    run: &'r StageRun,
    offsets: Offsets,
}

impl OpeningQueries for LiveSurvey<'_> {
    fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, EngineError> {
        Ok(self.offsets.committed(partitions, Cluster::TIMEOUT)?)
    }

    fn topics(&self, others: &[&str]) -> Result<Topics, EngineError> {
        self.run.control.catch_up()?;
        self.run.check_topics(others)
    }

    fn partition_count(&self, topic: &str) -> Result<i32, EngineError> {
        Ok(self.run.control.clients.partition_count(topic, Cluster::TIMEOUT)?)
    }

    fn bounds(&self, partitions: &[Partition], bound: Bound) -> Result<Vec<NextOffset>, EngineError> {
        Ok(self.run.control.clients.bounds(partitions, bound, Isolation::Uncommitted)?)
    }

    fn first_start(&self, partition: &Partition) -> Option<(NextOffset, ControlRecord)> {
        self.run.control.first_start(&self.run.manifest, partition)
    }
}
