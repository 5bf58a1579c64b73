//! Outside calls, while instances crash and stop, and while the service is slow or down.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::checker::{self, Fate, Id, Input};
use crate::support::{BrokerProxy, Call, Kafka, QUICK, Record, Service, Stage, wait_until};

const KEYS: u64 = 200;

fn records(ids: Range<Id>) -> impl Iterator<Item = Record> {
    ids.map(|id| Record::new(format!("key-{}", id % KEYS), id.to_string()))
}

fn ids(records: &[Record]) -> Vec<Id> {
    records.iter().map(|record| record.text().parse().unwrap()).collect()
}

#[track_caller]
fn assert_settled(stage: &Stage<'_>, count: u64, fate: impl Fn(Id) -> Fate) {
    let inputs = Vec::from_iter((0..count).map(|id| Input { id, key: Some(id % KEYS), fate: fate(id) }));
    let findings = checker::check(&inputs, &ids(&stage.outputs()), &ids(&stage.dead_letters()));
    assert!(findings.is_empty(), "{} findings, first {:?}", findings.len(), &findings[..findings.len().min(10)]);
}

/// How the service takes a record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Luck {
    Fails(u32),
    AlwaysFails,
    Rejected,
}

impl Luck {
    fn of(id: Id) -> Luck {
        match fastrand::Rng::with_seed(id).u32(..200) {
            0 => Luck::AlwaysFails,
            1 => Luck::Rejected,
            2..5 => Luck::Fails(3),
            5..10 => Luck::Fails(2),
            10..20 => Luck::Fails(1),
            _ => Luck::Fails(0),
        }
    }

    fn status(call: &Call) -> u16 {
        match Luck::of(call.id) {
            Luck::Fails(times) if call.earlier >= times => 200,
            Luck::Fails(_) | Luck::AlwaysFails => 503,
            Luck::Rejected => 422,
        }
    }

    fn fate(id: Id) -> Fate {
        if matches!(Luck::of(id), Luck::Fails(_)) { Fate::Delivered } else { Fate::DeadLettered }
    }
}

#[test]
fn failing_calls_keep_each_key_in_order_through_kills_a_freeze_and_a_lost_disk() {
    const COUNT: u64 = 10_000;
    let service = Service::new(Luck::status);
    service.set_latency(Duration::from_millis(2));
    let stage = Stage::new(Kafka::shared(), 6, "");
    let on_error = "on_error: {attempts: 1, retry: [50ms, 150ms, 400ms], compensate: {topic: '${OUT}.undo'}}";
    stage.rewrite(QUICK, &format!("{}\n{on_error}", service.steps("value")));
    stage.project.run("topics apply topology.yaml").succeeded();
    let (progress, names, mut sent) = (stage.progress(), ["a", "b"], 0);
    let mut instances = names.map(|name| stage.start(name));
    // Returns once the instances have begun on them, so that every fault finds work under way.
    let mut feed = |count| {
        stage.send(records(sent..sent + count));
        wait_until("the instances make progress", || progress.total() > sent);
        sent += count;
        sent
    };

    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..8 {
        let victim = round % 2;
        instances[victim].wait_for_log("task started", 1);
        feed(900);
        thread::sleep(Duration::from_millis(random.u64(..200)));
        instances[victim].kill9();
        if matches!(round, 3 | 6) {
            fs::remove_dir_all(stage.data_folder(names[victim])).unwrap();
        }
        instances[victim] = stage.start(names[victim]);
    }

    instances[0].wait_for_log("task started", 1);
    feed(900);
    instances[0].freeze();
    // Only the other instance, having taken over all tiers and held records, can settle these.
    let so_far = feed(400);
    progress.wait_until_settled(so_far);
    let started = instances[0].log().matches("task started").count();
    let so_far = feed(700);
    instances[0].thaw();
    instances[0].wait_for_log("task started", started + 1);

    feed(COUNT - so_far);
    progress.wait_until_settled(COUNT);
    instances.iter_mut().for_each(|instance| assert!(instance.terminate().success()));
    assert_settled(&stage, COUNT, Luck::fate);

    let mut compensated = ids(&stage.kafka.read_all(&format!("{}.undo", stage.output)));
    compensated.sort_unstable();
    assert_eq!(compensated, Vec::from_iter((0..COUNT).filter(|&id| Luck::of(id) == Luck::AlwaysFails)));

    let calls = service.calls();
    let (mut keys, mut answered) = (HashMap::new(), HashSet::new());
    for call in &calls {
        assert_eq!(*keys.entry(call.id).or_insert(&call.idempotency_key), &call.idempotency_key, "of {}", call.id);
        if let Some(before) = call.id.checked_sub(KEYS).filter(|&before| Luck::fate(before) == Fate::Delivered) {
            assert!(answered.contains(&before), "{} was called before {before} had got through", call.id);
        }
        answered.extend((Luck::status(call) == 200).then_some(call.id));
    }
    assert_eq!(HashSet::<_>::from_iter(keys.values()).len() as u64, COUNT, "records share an idempotency key");
    println!("{} calls for {COUNT} records, {} dead letters", calls.len(), stage.dead_letters().len());
}

/// With one attempt and no tier, nothing but the breaker stands between a failed call and a dead letter.
#[test]
fn a_minute_of_outage_dead_letters_nothing_and_costs_one_call_a_second() {
    let seconds = Duration::from_secs;
    let began = Arc::new(OnceLock::new());
    let mut service = Service::new({
        let (began, mut healthy) = (Arc::clone(&began), 0..500);
        move |call| {
            let is_down = healthy.next().is_none() && call.at < *began.get_or_init(|| call.at) + seconds(60);
            if is_down { 503 } else { 200 }
        }
    });
    service.set_latency(Duration::from_millis(5));
    let stage = Stage::new(
        Kafka::shared(),
        6,
        &format!("{}\nconcurrency: 64\non_error: {{attempts: 1}}", service.steps("value")),
    );
    let (writer, mut sent) = (stage.kafka.writer(&[]), 2_000);
    writer.send(&stage.input, records(0..sent));
    let mut instance = stage.start("a");
    wait_until("the outage begins", || began.get().is_some());
    let began: Instant = *began.get().unwrap();

    let mut feed_until = |second| {
        while began.elapsed() < seconds(second) {
            writer.send(&stage.input, records(sent..sent + 20));
            sent += 20;
            thread::sleep(Duration::from_millis(200));
        }
        Instant::now()
    };
    let refused_from = feed_until(25);
    service.refuse_connections();
    let refused_to = feed_until(45);
    service.accept_connections();
    feed_until(60);
    stage.progress().wait_until_settled(sent);
    let caught_up = began.elapsed() - seconds(60);
    assert!(instance.terminate().success());
    assert_settled(&stage, sent, |_| Fate::Delivered);

    let times = Vec::from_iter(service.calls().iter().map(|call| call.at).filter(|&at| at >= began));
    let burst = times.windows(2).position(|pair| pair[1] - pair[0] > Duration::from_millis(800)).unwrap();
    println!("the breaker opened after {:.0?} and {} calls", times[burst] - began, burst + 1);
    for span in [began + seconds(5)..refused_from, refused_to..began + seconds(60)] {
        let (probes, length) = (times.iter().filter(|at| span.contains(at)).count(), span.end - span.start);
        println!("{probes} calls in {length:.1?} of the outage");
        // One at each end of the span, and one that was sent before it and arrived late.
        assert!((1..=length.as_secs() as usize + 2).contains(&probes), "{probes} calls in {length:?}");
    }
    println!("all {sent} records had settled {caught_up:.1?} after its end");
    assert!(instance.log().contains("breaker open") && instance.log().contains("breaker closed"));
}

#[test]
fn neither_a_long_delay_nor_a_slow_call_costs_a_rebalance_or_a_transaction() {
    const RETRIED: Id = 0;
    const SLOW: Id = 1;
    let service = Service::failing(|id| u32::from(id == RETRIED));
    service.stall(|call| call.id == SLOW);
    let stage = Stage::new(Kafka::shared(), 2, "");
    stage.kafka.create_topic(&stage.output, 1, &[]);
    // Sessions and transactions time out after 10 s too.
    let body = format!("{}\non_error: {{attempts: 1, retry: [20s]}}", service.steps("value"));
    stage.rewrite("consumer: {max.poll.interval.ms: 10000}", &body);
    let record = |key, id: Id, partition| Record::new(key, id.to_string()).in_partition(partition);
    stage.send([record("waits", RETRIED, 0), record("slow", 2, 1), record("slow", SLOW, 1), record("waits", 3, 0)]);
    let mut instance = stage.start("a");
    service.wait_for_calls(SLOW, 1);
    let slow_since = Instant::now();

    stage.send([record("flows", 4, 0)]);
    wait_until("what need not wait is committed", || stage.committed() == [Some(3), Some(1)]);
    service.wait_for_calls(RETRIED, 2);
    thread::sleep(Duration::from_secs(15).saturating_sub(slow_since.elapsed()));
    service.release();
    stage.progress().wait_until_settled(5);
    let log = instance.log();
    assert!(instance.terminate().success());

    let by_source: (Vec<_>, Vec<_>) = ids(&stage.outputs()).into_iter().partition(|id| [2, SLOW].contains(id));
    assert_eq!(by_source, (vec![2, SLOW], vec![4, RETRIED, 3]));
    let tries = Vec::from_iter(service.calls().into_iter().filter(|call| call.id == RETRIED));
    assert!(tries[1].at - tries[0].at >= Duration::from_millis(19_900));
    assert_eq!((service.calls().len(), log.matches("task started").count()), (6, 2), "{log}");
}

#[test]
fn a_clean_stop_records_the_calls_that_it_has_made() {
    const COUNT: u64 = 1_000;
    let service = Service::new(|_| 200);
    service.set_latency(Duration::from_millis(100));
    let stage = Stage::new(Kafka::shared(), 3, &format!("{}\nconcurrency: 4", service.steps("value")));
    stage.send(records(0..COUNT));
    for _ in 0..2 {
        let (before, mut instance) = (service.calls().len(), stage.start("a"));
        wait_until("calls are in flight", || service.calls().len() > before + 20);
        assert!(instance.terminate().success());
        assert_eq!(stage.progress().total() as usize, service.calls().len());
    }
    service.set_latency(Duration::ZERO);
    stage.drain().succeeded();
    assert_settled(&stage, COUNT, |_| Fate::Delivered);
    assert_eq!(service.calls().len() as u64, COUNT);
}

/// The `steps` of a stage whose every repeated call would be a second payment.
fn payment(service: &Service) -> String {
    format!("steps: [{{http: {{url: '{}/{{value}}', timeout: 5m, idempotent: false}}}}]", service.url())
}

#[track_caller]
fn assert_no_call_repeated(service: &Service) {
    let repeated = Vec::from_iter(service.calls().iter().filter(|call| call.earlier > 0).map(|call| call.id));
    assert!(repeated.is_empty(), "{} calls were repeated, first {:?}", repeated.len(), repeated.first());
}

/// `ONCEFLOW_SCALING_ROUNDS` says how often the instances go 1, 2, 3, 2, 1.
#[test]
fn scaling_up_and_down_under_load_repeats_no_call() {
    const BACKLOG: u64 = 1_200;
    let rounds = std::env::var("ONCEFLOW_SCALING_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let service = Service::new(|_| 200);
    service.set_latency(Duration::from_millis(30));
    let stage = Stage::new(Kafka::shared(), 6, "");
    // A commit is nearly always in flight when the generation changes, and no session ends on a crowded machine.
    let body = format!("{}\nconcurrency: 8\ncommit: {{interval: 10ms}}", payment(&service));
    stage.rewrite("consumer: {session.timeout.ms: 60000, heartbeat.interval.ms: 300}", &body);
    let (writer, mut sent) = (stage.kafka.writer(&[]), 0);
    let mut feed_until = |what: &str, holds: &dyn Fn() -> bool| {
        wait_until(what, || {
            let goal = service.called_ids().len() as u64 + BACKLOG;
            writer.send(&stage.input, records(sent..goal));
            sent = goal;
            holds()
        });
    };

    let (mut instances, mut names, mut refusals) = (VecDeque::new(), 0.., 0);
    for count in [1].into_iter().chain([2, 3, 2, 1].repeat(rounds)) {
        if count > instances.len() {
            let newest = stage.start(&format!("i{}", names.next().unwrap()));
            feed_until("the new instance has a task", &|| newest.log().contains("task started"));
            instances.push_back(newest);
        } else {
            let mut oldest = instances.pop_front().unwrap();
            assert!(oldest.terminate().success());
            assert!(!oldest.log().contains("dropping work"), "{}", oldest.log());
            refusals += oldest.log().matches("committing again").count();
        }
        // The first move of a partition may still be its old owner's.
        for _ in 0..2 {
            let before = stage.committed();
            feed_until("every partition moves", &|| stage.committed().iter().zip(&before).all(|(new, old)| new > old));
        }
        assert_no_call_repeated(&service);
    }
    stage.progress().wait_until_settled(sent);
    assert!(instances[0].terminate().success());
    assert_no_call_repeated(&service);
    assert_settled(&stage, sent, |_| Fate::Delivered);
    println!("{sent} calls in {rounds} rounds; {refusals} commits were refused for their generation and made again");
}

#[test]
fn a_stop_that_meets_a_slow_commit_repeats_no_call() {
    const COUNT: u64 = 3_000;
    let (service, proxy) = (Service::new(|_| 200), BrokerProxy::new(Kafka::shared()));
    service.set_latency(Duration::from_millis(50));
    let mut stage = Stage::new(Kafka::shared(), 3, &format!("{}\nconcurrency: 4", payment(&service)));
    stage.project = stage.project.with_env("KAFKA_BROKERS", &proxy.brokers);
    stage.send(records(0..COUNT));
    proxy.delay_commits(Duration::from_millis(700));
    // With the smaller batches, far more calls are answered than the slow commits of a stop could take.
    for (max_records, calls) in [(5, 150), (100_000, 20), (100_000, 20)] {
        stage.rewrite("", &format!("{}\nconcurrency: 4\ncommit: {{max_records: {max_records}}}", payment(&service)));
        let (before, mut instance) = (service.calls().len(), stage.start("a"));
        wait_until("calls are in flight", || service.calls().len() > before + calls);
        let commits = proxy.commits();
        wait_until("a commit is slow", || proxy.commits() > commits);
        assert!(instance.terminate().success());
        assert!(!instance.log().contains("dropping work"), "{}", instance.log());
    }
    proxy.delay_commits(Duration::ZERO);
    service.set_latency(Duration::ZERO);
    stage.drain().succeeded();
    assert_no_call_repeated(&service);
    assert_settled(&stage, COUNT, |_| Fate::Delivered);
}

#[test]
fn a_second_signal_waits_for_no_call_and_loses_nothing() {
    let service = Service::new(|_| 200);
    service.stall(|_| true);
    let stage = Stage::new(Kafka::shared(), 1, &service.steps("value"));
    stage.send(records(0..1));
    let mut instance = stage.start("a");
    service.wait_for_calls(0, 1);
    assert_eq!(instance.terminate_and_interrupt().code(), Some(1));
    assert!(instance.log().contains("stopping at once"), "{}", instance.log());
    service.release();
    stage.drain().succeeded();
    assert_settled(&stage, 1, |_| Fate::Delivered);
}
