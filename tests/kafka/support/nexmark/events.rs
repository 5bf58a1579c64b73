//! The generator's events, and their records.

use jiff::Timestamp;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event, EventType, Person};

use crate::support::Record;

/// Each 50 events are one person, three auctions and 46 bids.
const ROUND: usize = 50;
/// A bid may name an auction that opens this many rounds later.
const LEAD: usize = 4;
pub const LABELS: usize = 10_000;
const DAY_MS: u64 = 86_400_000;

/// A midnight in UTC. Events are dated by the clock, since a fixed date grows too old for q12's `max_ahead`.
pub fn midnight_ms(days_ago: u64) -> u64 {
    (Timestamp::now().as_millisecond() as u64 / DAY_MS - days_ago) * DAY_MS
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Persons,
    Auctions,
    Bids,
    /// The side input of q13.
    Labels,
}

impl Topic {
    pub fn name(self) -> &'static str {
        ["persons", "auctions", "bids", "labels"][self as usize]
    }
}

/// Each list is in event-time order.
pub struct Events {
    pub persons: Vec<Person>,
    pub auctions: Vec<Auction>,
    pub bids: Vec<Bid>,
    /// The windows of events from this time on stay open.
    pub open_from_ms: u64,
}

impl Events {
    /// Every auction that a bid names is among them. But for their times, they follow from `count` alone.
    pub fn generate(config: &NexmarkConfig, count: usize) -> Events {
        let mut events = Events::without_bids(config, count + LEAD * ROUND);
        events.add(config, EventType::Bid, count / ROUND * config.bid_proportion);
        events
    }

    /// The persons and the auctions among `count` events.
    pub fn without_bids(config: &NexmarkConfig, count: usize) -> Events {
        let mut events = Events { persons: Vec::new(), auctions: Vec::new(), bids: Vec::new(), open_from_ms: u64::MAX };
        events.add(config, EventType::Person, count / ROUND * config.person_proportion);
        events.add(config, EventType::Auction, count / ROUND * config.auction_proportion);
        events
    }

    fn add(&mut self, config: &NexmarkConfig, kind: EventType, count: usize) {
        for event in EventGenerator::new(config.clone()).with_type_filter(kind).take(count) {
            match event {
                Event::Person(person) => self.persons.push(person),
                Event::Auction(auction) => self.auctions.push(auction),
                Event::Bid(bid) => self.bids.push(bid),
            }
        }
    }

    /// Persons and auctions are keyed by their ids, and bids by their auction.
    pub fn records(&self, topic: Topic) -> Box<dyn Iterator<Item = Record> + '_> {
        let record = |key: usize, value, at: u64| Record::new(key.to_string(), value).with_timestamp(at as i64);
        match topic {
            Topic::Persons => Box::new(self.persons.iter().map(move |it| record(it.id, person(it), it.date_time))),
            Topic::Auctions => Box::new(self.auctions.iter().map(move |it| record(it.id, auction(it), it.date_time))),
            Topic::Bids => Box::new(self.bids.iter().map(move |it| record(it.auction, bid(it), it.date_time))),
            Topic::Labels => Box::new((0..LABELS).map(|key| Record::new(key.to_string(), label(key)))),
        }
    }
}

// None of the generator's texts needs an escape in JSON.

fn person(Person { id, name, email_address, credit_card, city, state, date_time, extra }: &Person) -> String {
    format!(
        "{{\"id\":{id},\"name\":\"{name}\",\"emailAddress\":\"{email_address}\",\"creditCard\":\"{credit_card}\",\
         \"city\":\"{city}\",\"state\":\"{state}\",\"dateTime\":{date_time},\"extra\":\"{extra}\"}}"
    )
}

pub fn auction(auction: &Auction) -> String {
    let Auction { id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra } =
        auction;
    format!(
        "{{\"id\":{id},\"itemName\":\"{item_name}\",\"description\":\"{description}\",\"initialBid\":{initial_bid},\
         \"reserve\":{reserve},\"dateTime\":{date_time},\"expires\":{expires},\"seller\":{seller},\
         \"category\":{category},\"extra\":\"{extra}\"}}"
    )
}

pub fn bid(Bid { auction, bidder, price, channel, url, date_time, extra }: &Bid) -> String {
    format!(
        "{{\"auction\":{auction},\"bidder\":{bidder},\"price\":{price},\"channel\":\"{channel}\",\"url\":\"{url}\",\
         \"dateTime\":{date_time},\"extra\":\"{extra}\"}}"
    )
}

pub fn label(key: usize) -> String {
    format!("label-{key}")
}
