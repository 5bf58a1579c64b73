//! What one order of the `transform` workload costs at each step, without Kafka.

// The library exports only its command line, so its record path is compiled in here, whole.
#![allow(dead_code, unused_imports, unused_macros, reason = "only part of each included module is timed")]

#[path = "../peers/bare/mod.rs"]
mod bare;
#[path = "../../src/expr/mod.rs"]
mod expr;
#[path = "../../src/format/mod.rs"]
mod format;
#[path = "../../src/limits.rs"]
mod limits;
#[path = "../../tests/kafka/support/mod.rs"]
mod support;
#[path = "../../src/value/mod.rs"]
mod value;

use std::sync::{Arc, LazyLock};

use bumpalo::Bump;
use divan::counter::ItemsCount;
use divan::{Bencher, black_box};

use bare::Summarise;
use expr::{Frame, Program, Scope, Slot};
use format::Format;
use support::Orders;
use support::checker::Fate;
use value::{Entry, Map, Origin, Value};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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

/// Many different ones, so that the branch predictor cannot learn one by heart.
static PAID_ORDERS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let orders = (0..).map(|number| Orders { count: u64::MAX, customers: 100_000 }.get(number));
    let paid = orders.filter(|order| order.fate() == Fate::Delivered);
    paid.take(1_000).map(|order| (order.json(), order.summary())).collect()
});

struct Transform {
    value: Slot,
    slot_count: usize,
    filter: Program,
    fields: [(&'static str, Program); 7],
}

impl Transform {
    fn compile() -> Transform {
        let mut scope = Scope::new(Arc::default());
        let value = scope.declare("value");
        let filter = scope.compile(FILTER).unwrap();
        let fields = FIELDS.map(|(name, source)| (name, scope.compile(source).unwrap()));
        Transform { value, slot_count: scope.slot_count(), filter, fields }
    }

    fn evaluate<'a>(&'a self, order: Value<'a>, arena: &'a Bump) -> Value<'a> {
        let mut frame = Frame::new(arena, self.slot_count, 0);
        frame.set(self.value, order);
        assert!(self.filter.test(&mut frame).unwrap());
        let entries = self.fields.iter().map(|(name, program)| Entry::field(name, program.eval(&mut frame).unwrap()));
        Value::Map(arena.alloc(Map::of_distinct(arena, arena.alloc_slice_fill_iter(entries), Origin::Built)))
    }

    fn apply(&self, order: &str, arena: &Bump, out: &mut Vec<u8>) {
        Format::Json.encode(self.evaluate(parse(order, arena), arena), out).unwrap();
    }
}

fn parse<'a>(order: &'a str, arena: &'a Bump) -> Value<'a> {
    Format::Json.decode(order.as_bytes(), arena).unwrap()
}

fn orders() -> impl Iterator<Item = &'static str> {
    PAID_ORDERS.iter().map(|(order, _)| order.as_str())
}

/// Times `step` on each input in turn, with an arena and an output buffer that are reused as a worker's are.
fn time_each<T: Copy>(bencher: Bencher, inputs: impl Iterator<Item = T>, step: impl Fn(T, &Bump, &mut Vec<u8>)) {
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
    time_each(bencher, orders(), |order, arena, _| _ = black_box(parse(order, arena)));
}

#[divan::bench]
fn evaluate(bencher: Bencher) {
    let (transform, kept) = (Transform::compile(), Bump::new());
    let decoded = orders().map(|order| parse(order, &kept));
    time_each(bencher, decoded, |order, arena, _| _ = black_box(transform.evaluate(order, arena)));
}

#[divan::bench]
fn encode(bencher: Bencher) {
    let (transform, kept) = (Transform::compile(), Bump::new());
    let summaries = orders().map(|order| transform.evaluate(parse(order, &kept), &kept));
    time_each(bencher, summaries, |summary, _, out| Format::Json.encode(summary, out).unwrap());
}

#[divan::bench]
fn all_three(bencher: Bencher) {
    let transform = Transform::compile();
    time_each(bencher, orders(), |order, arena, out| transform.apply(order, arena, out));
}

#[divan::bench]
fn hand_written(bencher: Bencher) {
    time_each(bencher, orders(), |order, _, out| _ = bare::Json.summarise(order.as_bytes(), out).unwrap());
}

fn main() {
    let transform = Transform::compile();
    for (order, summary) in &*PAID_ORDERS {
        let mut out = Vec::new();
        transform.apply(order, &Bump::new(), &mut out);
        assert_eq!(out, summary.as_bytes());
        assert_eq!(bare::Json.summarise(order.as_bytes(), &mut out).unwrap(), Some(summary.as_bytes()));
    }
    divan::Divan::default().sample_size(1_000).sample_count(500).config_with_args().main();
}
