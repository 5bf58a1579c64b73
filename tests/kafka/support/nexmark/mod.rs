//! Nexmark's events, and what each of its queries must make of them. The benchmark and the examples' test share this.

mod batch;
mod events;
mod tally;

pub use events::{Events, Topic, midnight_ms};
pub use tally::{Compare, Tally};

use Compare::{InAnyOrder, InOrder, Latest, LatestCountedBy, TotalOfBids};
use Topic::{Auctions, Bids, Persons};

/// Takes the key and the value of a result, as they must be written.
type Emit<'e> = &'e mut dyn FnMut(String, String);

pub struct Query {
    pub name: &'static str,
    /// The streams that it reads. Its topology's `from` begins with the first.
    pub topics: &'static [Topic],
    pub compare: Compare,
    batch: fn(&Events, Emit<'_>),
}

pub static QUERIES: [Query; 22] = [
    Query { name: "q0", topics: &[Bids], compare: InOrder, batch: batch::pass_through },
    Query { name: "q1", topics: &[Bids], compare: InOrder, batch: batch::prices_in_euros },
    Query { name: "q2", topics: &[Bids], compare: InOrder, batch: batch::selection },
    Query { name: "q3", topics: &[Auctions, Persons], compare: InAnyOrder, batch: batch::local_items },
    Query {
        name: "q4",
        topics: &[Bids, Auctions],
        compare: LatestCountedBy("auctions"),
        batch: batch::category_averages,
    },
    Query { name: "q5", topics: &[Bids], compare: InAnyOrder, batch: batch::hot_items },
    Query { name: "q6", topics: &[Bids, Auctions], compare: Latest, batch: batch::seller_averages },
    Query { name: "q7", topics: &[Bids], compare: InAnyOrder, batch: batch::highest_bids },
    Query { name: "q8", topics: &[Auctions, Persons], compare: InAnyOrder, batch: batch::new_sellers },
    Query { name: "q9", topics: &[Bids, Auctions], compare: InAnyOrder, batch: batch::winning_bids },
    Query { name: "q11", topics: &[Bids], compare: InOrder, batch: batch::sessions },
    Query { name: "q12", topics: &[Bids], compare: TotalOfBids, batch: batch::bids_by_bidder },
    Query { name: "q13", topics: &[Bids], compare: InOrder, batch: batch::labelled_bids },
    Query { name: "q14", topics: &[Bids], compare: InOrder, batch: batch::calculation },
    Query { name: "q15", topics: &[Bids], compare: LatestCountedBy("bids"), batch: batch::daily_statistics },
    Query { name: "q16", topics: &[Bids], compare: LatestCountedBy("bids"), batch: batch::channel_statistics },
    Query { name: "q17", topics: &[Bids], compare: InOrder, batch: batch::auction_statistics },
    Query { name: "q18", topics: &[Bids], compare: InOrder, batch: batch::last_bids },
    Query { name: "q19", topics: &[Bids], compare: InOrder, batch: batch::top_ten },
    Query { name: "q20", topics: &[Bids, Auctions], compare: InAnyOrder, batch: batch::bids_with_auctions },
    Query { name: "q21", topics: &[Bids], compare: InOrder, batch: batch::channel_ids },
    Query { name: "q22", topics: &[Bids], compare: InOrder, batch: batch::url_directories },
];

pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/nexmark");

impl Query {
    pub fn expected(&self, events: &Events) -> Tally {
        let mut tally = Tally::new(self.compare);
        (self.batch)(events, &mut |key, value| tally.add(&key, &value));
        tally
    }
}
