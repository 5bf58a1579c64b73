//! What one order of the `transform` workload costs at each step, without Kafka.

// The library exports only its command line, so its record path is compiled in here, whole.
#![allow(dead_code, unused_imports, unused_macros, reason = "only part of each included module is timed")]

#[path = "../compare/avro_orders.rs"]
mod avro_orders;
#[path = "../peers/bare/mod.rs"]
mod bare;
#[path = "../../src/base/mod.rs"]
mod base;
#[path = "../../src/expr/mod.rs"]
mod expr;
#[path = "../../src/format/mod.rs"]
mod format;
#[path = "../../src/engine/metrics/histogram.rs"]
mod histogram;
#[path = "../../src/engine/metrics/ledger.rs"]
mod ledger;
#[path = "../../tests/kafka/support/mod.rs"]
mod support;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Mutex};

use bumpalo::Bump;
use divan::counter::ItemsCount;
use divan::{Bencher, black_box};

use avro_orders::{ORDER_SCHEMA, SUMMARY_SCHEMA, order_datum, summary_datum};
use bare::Summarise;
use base::value::Value;
use expr::{Frame, Program, Scope, Slot};
use format::avro::{AvroDecoder, AvroSchema};
use format::json::{ObjectWriter, ProjectingDecoder};
use format::schema::UnknownFields;
use ledger::{Breakdown, EventTimes, Ledger, Tally};
use support::Orders;
use support::checker::Fate;
use support::orders::Order;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As many as one sample has, so that each sample pays for one commit's publishing.
const BATCH: u32 = 1_000;

const FILTER: &str = r#"value.status == "PAID""#;
const FIELDS: [(&str, &str); 7] = [
    ("eventId", "value.eventId"),
    ("orderId", "value.orderId"),
    ("customerId", "value.customer.id"),
    ("country", "value.customer.country.upperAscii()"),
    ("lines", "size(value.items)"),
    ("totalCents", "value.items.map(i, i.qty * i.priceCents).sum()"),
    ("priority", r#"value.customer.tier == "gold""#),
];

static PAID_ORDERS: LazyLock<Vec<(String, String)>> =
    LazyLock::new(|| paid_orders().map(|order| (order.json(), order.summary())).collect());
static PAID_DATUMS: LazyLock<Vec<(Vec<u8>, Vec<u8>)>> =
    LazyLock::new(|| paid_orders().map(|order| (order_datum(&order), summary_datum(&order))).collect());

/// Many different ones, so that the branch predictor cannot learn one by heart.
fn paid_orders() -> impl Iterator<Item = Order> {
    let orders = (0..).map(|number| Orders { count: u64::MAX, customers: 100_000 }.get(number));
    orders.filter(|order| order.fate() == Fate::Delivered).take(1_000)
}

struct Transform {
    value: Slot,
    slot_count: usize,
    filter: Program,
    fields: [(&'static str, Program); 7],
    decoder: RefCell<ProjectingDecoder>,
    writer: ObjectWriter,
}

impl Transform {
    fn compile() -> Transform {
        let mut scope = Scope::new(Arc::default());
        let value = scope.declare("value");
        scope.projected = Some(value);
        let filter = scope.compile(FILTER).unwrap();
        let fields = FIELDS.map(|(name, source)| (name, scope.compile(source).unwrap()));
        let writer = ObjectWriter::new(FIELDS.iter().map(|(name, _)| *name));
        let (slot_count, decoder) = (scope.slot_count(), RefCell::new(ProjectingDecoder::new(scope.projection)));
        Transform { value, slot_count, filter, fields, decoder, writer }
    }

    fn parse<'a>(&self, order: &'a str, arena: &'a Bump) -> Value<'a> {
        self.decoder.borrow_mut().decode(order.as_bytes(), arena).unwrap()
    }

    fn evaluate<'a>(&'a self, order: Value<'a>, arena: &'a Bump) -> &'a [Value<'a>] {
        let mut frame = Frame::new(arena, self.slot_count, 0);
        frame.set(self.value, order);
        assert!(self.filter.test(&mut frame).unwrap());
        arena.alloc_slice_fill_iter(self.fields.iter().map(|(_, program)| program.eval(&mut frame).unwrap()))
    }

    /// Avro is written from a map.
    fn summary<'a>(&'a self, order: Value<'a>, arena: &'a Bump) -> Value<'a> {
        Value::fields(arena, FIELDS.map(|(name, _)| name), self.evaluate(order, arena).try_into().unwrap())
    }

    fn apply(&self, order: &str, arena: &Bump, out: &mut Vec<u8>) {
        self.writer.write(self.evaluate(self.parse(order, arena), arena), out).unwrap();
    }
}

fn orders() -> impl Iterator<Item = &'static str> {
    PAID_ORDERS.iter().map(|(order, _)| order.as_str())
}

struct Avro {
    orders: AvroDecoder,
    summaries: AvroSchema,
}

impl Avro {
    fn compile() -> Avro {
        let [orders, summaries] = [ORDER_SCHEMA, SUMMARY_SCHEMA].map(|text| AvroSchema::parse(text, &[]).unwrap());
        Avro { orders: AvroDecoder::new(&Arc::new(orders), None).unwrap(), summaries }
    }

    fn decode<'a>(&'a self, order: &'a [u8], arena: &'a Bump) -> Value<'a> {
        self.orders.decode(order, arena).unwrap()
    }

    fn encode(&self, summary: Value<'_>, out: &mut Vec<u8>) {
        self.summaries.encode(summary, UnknownFields::Error, out).unwrap();
    }
}

fn datums() -> impl Iterator<Item = &'static [u8]> {
    PAID_DATUMS.iter().map(|(order, _)| order.as_slice())
}

/// Times `step` on each input in turn, with an arena and an output buffer that are reused as a worker's are.
fn time_each<T: Copy>(bencher: Bencher, inputs: impl Iterator<Item = T>, mut step: impl FnMut(T, &Bump, &mut Vec<u8>)) {
    let inputs: Vec<T> = inputs.collect();
    let mut inputs = inputs.iter().copied().cycle();
    let (mut arena, mut out) = (Bump::new(), Vec::new());
    bencher.counter(ItemsCount::new(1u8)).bench_local(|| {
        arena.reset();
        out.clear();
        step(black_box(inputs.next().unwrap()), &arena, &mut out);
        black_box(&out);
    });
}

#[divan::bench]
fn decode(bencher: Bencher) {
    let transform = Transform::compile();
    time_each(bencher, orders(), |order, arena, _| _ = black_box(transform.parse(order, arena)));
}

#[divan::bench]
fn evaluate(bencher: Bencher) {
    let (transform, kept) = (Transform::compile(), Bump::new());
    let decoded = orders().map(|order| transform.parse(order, &kept));
    time_each(bencher, decoded, |order, arena, _| _ = black_box(transform.evaluate(order, arena)));
}

#[divan::bench]
fn encode(bencher: Bencher) {
    let (transform, kept) = (Transform::compile(), Bump::new());
    let summaries = orders().map(|order| transform.evaluate(transform.parse(order, &kept), &kept));
    time_each(bencher, summaries, |summary, _, out| transform.writer.write(summary, out).unwrap());
}

#[divan::bench]
fn all_three(bencher: Bencher) {
    let transform = Transform::compile();
    time_each(bencher, orders(), |order, arena, out| transform.apply(order, arena, out));
}

/// The dearest case: no two orders in a row share a timestamp, and their latencies are all over the buckets.
#[divan::bench]
fn all_three_with_metrics(bencher: Bencher) {
    const NOW_MS: i64 = 1 << 40;
    let (transform, ledger, mut random) =
        (Transform::compile(), Mutex::new(Ledger::default()), fastrand::Rng::with_seed(1));
    let (mut tally, mut times) = (Tally::default(), EventTimes::default());
    let stamped = orders().zip(0..).map(|(order, at)| (order, Some(NOW_MS - (2 << random.u32(..22)) - at % 2)));
    time_each(bencher, stamped, |(order, timestamp), arena, out| {
        transform.apply(order, arena, out);
        tally.delivered += 1;
        times.note(timestamp);
        if tally.records() == u64::from(BATCH) {
            ledger.lock().unwrap().add(&std::mem::take(&mut tally), &Breakdown::default(), &times, black_box(NOW_MS));
            times.clear();
        }
    });
    black_box(&ledger);
}

#[divan::bench]
fn hand_written(bencher: Bencher) {
    time_each(bencher, orders(), |order, _, out| _ = bare::Json.summarise(order.as_bytes(), out).unwrap());
}

#[divan::bench]
fn avro_decode(bencher: Bencher) {
    let avro = Avro::compile();
    time_each(bencher, datums(), |order, arena, _| _ = black_box(avro.decode(order, arena)));
}

#[divan::bench]
fn avro_encode(bencher: Bencher) {
    let (transform, avro, kept) = (Transform::compile(), Avro::compile(), Bump::new());
    let summaries = datums().map(|order| transform.summary(avro.decode(order, &kept), &kept));
    time_each(bencher, summaries, |summary, _, out| avro.encode(summary, out));
}

fn main() {
    let transform = Transform::compile();
    for (order, summary) in &*PAID_ORDERS {
        let mut out = Vec::new();
        transform.apply(order, &Bump::new(), &mut out);
        assert_eq!(out, summary.as_bytes());
        assert_eq!(bare::Json.summarise(order.as_bytes(), &mut out).unwrap(), Some(summary.as_bytes()));
    }
    let avro = Avro::compile();
    for (order, summary) in &*PAID_DATUMS {
        let (arena, mut out) = (Bump::new(), Vec::new());
        avro.encode(transform.summary(avro.decode(order, &arena), &arena), &mut out);
        assert_eq!(&out, summary);
    }
    divan::Divan::default().sample_size(BATCH).sample_count(500).config_with_args().main();
}
