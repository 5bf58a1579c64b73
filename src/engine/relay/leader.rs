//! The relay that holds the lock. It leads for one session: from taking the transactional id until anything goes wrong.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Relay;
use crate::base::record::Header;
use crate::base::runtime;
use crate::kafka::{Cluster, CommitError, Outgoing, Produce, Producer, TxnSession, write_barrier};
use crate::ops::inspect::TopicLog;
use crate::ops::topics;
use crate::plan::Outbox;
use crate::steps::postgres::{OutboxRow, OutboxTable};
use crate::stored::receipt::Receipt;

const MAX_ROWS: usize = 10_000;
/// `NOTIFY` would wake us sooner, but makes the application's commits take turns on one lock.
const BUSY_POLL: Duration = Duration::from_millis(10);
const IDLE_POLL: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(10);
/// This is how often it makes sure that the table still has its trigger.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// This leaves room for a batch's header, and for our own headers' names.
const FRAMING: usize = 1024;
/// The placeholder for a row that is too large keeps its other columns up to this size.
const STAND_IN_BYTES: usize = 1024;
const ROWS: usize = 0;
const RECEIPTS: usize = 1;

#[derive(Debug, thiserror::Error)]
#[error("the last record of {0} is no receipt that this onceflow can read; upgrade this instance")]
pub struct UnknownReceipt(String);

pub struct Leader<'t> {
    relay: &'t Relay,
    table: OutboxTable,
    session: TxnSession,
    max_row_bytes: usize,
    /// The topics of these routes exist, or could not be created.
    routes: HashSet<Vec<u8>>,
}

impl<'t> Leader<'t> {
    pub fn serve(relay: &'t Relay, table: OutboxTable) -> anyhow::Result<()> {
        let (stage, cluster) = (&relay.run.stage, &relay.run.cluster);
        let topics = [&stage.source.topics[0].name, stage.topic(relay.outbox.receipts)].map(str::to_owned);
        let (id, max_bytes) = (format!("{}.relay", stage.id), cluster.existing(&topics[ROWS])?.max_bytes());
        let session = TxnSession::take_over(&cluster.connection, &id, (&topics, max_bytes), Cluster::TIMEOUT)?;
        let max_row_bytes = max_bytes.saturating_sub(FRAMING + max_bytes / 128);
        let mut leader = Leader { relay, table, session, max_row_bytes, routes: HashSet::new() };
        leader.take_over(&topics[RECEIPTS])?;
        leader.relay_rows()
    }

    fn take_over(&self, topic: &str) -> anyhow::Result<()> {
        let run = &self.relay.run;
        let mut log = TopicLog::open(&run.cluster, &run.stage.group, topic)?;
        runtime::block_on(self.table.claim(&run.stage.id, &log.topic_id))?;
        log.ends[0] = write_barrier(&run.cluster.connection, &log.partitions[0])?;
        if let Some(last) = log.newest_where(1, |record| record.value.is_some())?.pop() {
            let receipt = last.value.and_then(|value| Receipt::decode(&value));
            let mut receipt = receipt.ok_or_else(|| UnknownReceipt(topic.to_owned()))?;
            let pending = runtime::block_on(self.table.among(&receipt.numbers().concat()))?;
            receipt.retain(pending.iter().map(|row| (row.number(), row.id())));
            self.finish(&receipt)?;
        }
        tracing::info!(stage = run.stage.name, "this instance relays the outbox");
        Ok(())
    }

    fn relay_rows(&mut self) -> anyhow::Result<()> {
        let (run, mut last_row, mut checked) = (&self.relay.run, Instant::now(), Instant::now());
        let (max_rows, max_bytes) = (run.stage.commit.max_records.min(MAX_ROWS), run.stage.commit.max_bytes);
        while !self.relay.is_stopping() && self.session.is_open() {
            let began = Instant::now();
            if checked.elapsed() >= CHECK_INTERVAL {
                runtime::block_on(self.table.check(&run.stage.id, None))?;
                checked = began;
            }
            let rows = match run.paused.load(Ordering::Relaxed) {
                true => runtime::block_on(self.table.stay_alive()).map(|()| Vec::new())?,
                false => runtime::block_on(self.table.first(max_rows, max_bytes))?,
            };
            if rows.is_empty() {
                self.session.producer().serve()?;
            } else {
                self.create_topics(&rows)?;
                let receipt = self.commit(&rows)?;
                self.finish(&receipt)?;
                last_row = began;
            }
            let pause = if last_row.elapsed() < BUSY_FOR { BUSY_POLL } else { IDLE_POLL };
            std::thread::sleep(pause.saturating_sub(began.elapsed()));
        }
        Ok(runtime::block_on(self.table.release())?)
    }

    /// Creates the topics that rows name, if it may. A row whose topic stays missing is dead-lettered by the workers.
    fn create_topics(&mut self, rows: &[OutboxRow]) -> anyhow::Result<()> {
        let Relay { plan, run, outbox, may_create, .. } = self.relay;
        let routes = rows.iter().filter_map(OutboxRow::route).filter(|_| *may_create && outbox.topic_prefix.is_some());
        for route in BTreeSet::from_iter(routes.filter(|route| !self.routes.contains(*route))) {
            let Some(topic) = outbox.topic_for(route) else { continue };
            if !run.cluster.absent(&BTreeSet::from([topic.clone()]))?.is_empty() {
                let brokers = topics::cluster_size(&run.check_topics(&[])?, run.cluster.brokers);
                match topics::routed(plan, &topic, brokers).create(&run.cluster) {
                    Ok(()) => tracing::info!(topic, "topic created"),
                    Err(error) if error.is_unfit_topic() || error.is_permanent() => tracing::warn!("{error}"),
                    Err(error) => return Err(error.into()),
                }
            }
            self.routes.insert(route.to_vec());
        }
        Ok(())
    }

    fn commit(&mut self, rows: &[OutboxRow]) -> Result<Receipt, CommitError> {
        let (mut receipt, outbox) = (Receipt::default(), &self.relay.outbox);
        // It says whether the row was too large, and so must stay in its table.
        let send = |producer: &mut Producer, row: &OutboxRow| {
            let size = (row.size() > self.max_row_bytes).then(|| row.size().to_string());
            let names = ["id", &outbox.route.name].into_iter().chain(outbox.headers.iter().map(|it| it.name.as_str()));
            let values = [row.id(), row.route()].into_iter().chain(row.headers());
            let limit = if size.is_some() { STAND_IN_BYTES } else { usize::MAX };
            let values = values.map(|value| value.filter(|value| value.len() <= limit));
            let oversize = size.as_ref().map(|size| (Outbox::OVERSIZE_HEADER, Some(size.as_bytes())));
            let headers =
                names.zip(values).chain(oversize).map(|(name, value)| Header { name: name.as_bytes(), value });
            let value = if size.is_some() { Some(&[][..]) } else { row.payload() };
            let (key, headers) = (row.key().filter(|key| key.len() <= limit), Vec::from_iter(headers));
            producer.send(|| Outgoing::new((ROWS, None), key, value, &headers)).map(|()| size.is_some())
        };
        self.session.transact(None, |producer| {
            for row in rows {
                receipt.add(row.number(), row.id(), send(producer, row)?);
            }
            let encoded = receipt.encode();
            producer.send(|| Outgoing::new((RECEIPTS, Some(0)), Some(Receipt::KEY), Some(&encoded), &[]))
        })?;
        Ok(receipt)
    }

    fn finish(&self, receipt: &Receipt) -> anyhow::Result<()> {
        let [relayed, staying] = receipt.numbers();
        Ok(runtime::block_on(self.table.finish(&relayed, &staying))?)
    }
}
