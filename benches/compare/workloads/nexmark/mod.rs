//! Nexmark's queries, beside Flink. `docs/nexmark.md` gives the method.

mod input;
mod pace;
mod run;

use std::cell::{LazyCell, OnceCell};
use std::rc::Rc;

use clap::builder::PossibleValuesParser;

use input::Input;
use run::Run;

use super::Workload;
use crate::contender::Contender;
use crate::report::Measure;
use crate::support::Kafka;
use crate::support::nexmark::{QUERIES, Query, Tally, Topic};

/// Persons and auctions are 8% of the events. A query that reads nothing else gets a stream of this many times the
/// length, which a JVM needs to warm up.
const LONGER_WITHOUT_BIDS: usize = 6;

pub fn query_names() -> PossibleValuesParser {
    PossibleValuesParser::new(QUERIES.iter().map(|query| query.name))
}

/// A workload for each of the queries that are named, or for all if none is.
pub fn workloads<'a>(kafka: &'a Kafka, events: u64, names: &[String]) -> Vec<Box<dyn Workload + 'a>> {
    let events = events as usize;
    let with_bids = LazyCell::new(|| Rc::new(Input::with_bids(kafka, events)));
    let without_bids = LazyCell::new(|| Rc::new(Input::without_bids(kafka, events * LONGER_WITHOUT_BIDS)));
    let named = QUERIES.iter().filter(|query| names.is_empty() || names.iter().any(|name| name == query.name));
    let workload = |query: &'static Query| {
        let input = Rc::clone(if query.topics.contains(&Topic::Bids) { &*with_bids } else { &*without_bids });
        Box::new(OneQuery { kafka, query, input, expected: OnceCell::new() }) as _
    };
    named.map(workload).collect()
}

struct OneQuery<'a> {
    kafka: &'a Kafka,
    query: &'static Query,
    input: Rc<Input>,
    expected: OnceCell<Tally>,
}

impl Workload for OneQuery<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let OneQuery { kafka, query, input, .. } = self;
        let expected = self.expected.get_or_init(|| query.expected(&input.events));
        let run = Run::new(kafka, contender, query, input);
        let measures = pace::measure(&run, expected.count());
        run.verify(expected);
        measures.into_iter().map(|measure| measure.of_variant(query.name)).collect()
    }
}
