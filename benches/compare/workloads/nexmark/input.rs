//! The topics of one stream of events, filled once.

use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Person};

use crate::backlog;
use crate::job::PARTITIONS;
use crate::support::nexmark::{Events, Topic, midnight_ms};
use crate::support::{Kafka, Record, unique};

/// This long after the generator's last event, each partition gets one that closes all windows.
const CLOSING_DELAY_MS: u64 = 600_000;
/// Nothing that the generator makes has such an id.
const CLOSING_ID: usize = 1 << 40;

pub struct Input {
    pub events: Events,
    /// A topic's name is this, a dot and [`Topic::name`].
    pub prefix: String,
    /// By [`Topic`].
    records: [u64; 4],
}

impl Input {
    pub fn with_bids(kafka: &Kafka, count: usize) -> Input {
        Input::fill(kafka, Events::generate(&config(), count), &[Topic::Auctions, Topic::Bids, Topic::Labels])
    }

    pub fn without_bids(kafka: &Kafka, count: usize) -> Input {
        Input::fill(kafka, Events::without_bids(&config(), count), &[Topic::Persons, Topic::Auctions])
    }

    fn fill(kafka: &Kafka, mut events: Events, topics: &[Topic]) -> Input {
        add_closing_events(&mut events);
        let mut input = Input { events, prefix: unique("nexmark"), records: [0; 4] };
        for &topic in topics {
            let policy = if matches!(topic, Topic::Auctions | Topic::Labels) { "compact" } else { "delete" };
            kafka.create_topic(&input.topic(topic), PARTITIONS, &[("cleanup.policy", policy)]);
            let place = |record: Record| match record.key_text().parse::<usize>().unwrap().checked_sub(CLOSING_ID) {
                Some(partition) => record.in_partition(partition as i32),
                None => record,
            };
            let written = backlog::write(kafka, &input.topic(topic), input.events.records(topic).map(place));
            input.records[topic as usize] = written;
        }
        input
    }

    pub fn topic(&self, topic: Topic) -> String {
        format!("{}.{}", self.prefix, topic.name())
    }

    pub fn records(&self, topic: Topic) -> u64 {
        self.records[topic as usize]
    }
}

/// The events begin 10 s before yesterday does, so they have two days, and lie within any topic's retention.
fn config() -> NexmarkConfig {
    NexmarkConfig { base_time: midnight_ms(1) - 10_000, ..NexmarkConfig::default() }
}

/// They are ordinary events, which count wherever no window has to close for that.
fn add_closing_events(events: &mut Events) {
    let date_time = events.auctions[events.auctions.len() - 1].date_time + CLOSING_DELAY_MS;
    events.open_from_ms = date_time;
    for id in CLOSING_ID..CLOSING_ID + PARTITIONS as usize {
        events.persons.push(Person { id, date_time, ..events.persons[0].clone() });
        let auction = Auction { id, date_time, expires: date_time + 1, category: 0, ..events.auctions[0].clone() };
        events.auctions.push(auction);
        events.bids.extend(events.bids.first().map(|first| Bid { auction: id, date_time, ..first.clone() }));
    }
}
