//! The promise under killed and frozen processes.

use std::thread;
use std::time::Duration;

use crate::support::prometheus::Scraper;
use crate::support::{Instance, Kafka, Orders, QUICK, Record, Service, Stage, wait_until};

/// Small transactions, so that a fault is likely to meet one in progress.
fn shop<'k>(kafka: &'k Kafka, settings: &str) -> Stage<'k> {
    let stage = Stage::new(kafka, 6, "");
    stage.rewrite(settings, &format!("steps: {}\ncommit: {{max_records: 200}}", Orders::STEPS));
    stage.project.run("topics apply topology.yaml").succeeded();
    stage
}

/// Sends the orders in instalments, so that every fault finds work under way.
struct Feed<'s> {
    stage: &'s Stage<'s>,
    orders: Orders,
    sent: u64,
}

impl Feed<'_> {
    /// Returns once the instances have begun on these orders.
    fn more(&mut self, count: u64) {
        let progress = self.stage.kafka.progress(&self.stage.group, &self.stage.input);
        self.stage.send(self.orders.some_records(self.sent..self.sent + count));
        self.sent += count;
        let before = progress.total();
        wait_until("the instances make progress", || progress.total() > before || before == self.sent);
    }

    fn wait_for_all(&self) {
        let progress = self.stage.kafka.progress(&self.stage.group, &self.stage.input);
        wait_until("every order so far has settled", || progress.total() == self.sent);
    }

    fn finish(mut self, instances: &mut [Instance]) {
        self.more(self.orders.count - self.sent);
        self.wait_for_all();
        instances.iter_mut().for_each(|instance| assert!(instance.terminate().success()));
        self.orders.assert_settled(self.stage.kafka, &self.stage.input, &self.stage.output);
    }
}

#[test]
fn two_instances_settle_200_000_orders_once_through_kills_and_freezes() {
    let kafka = Kafka::private();
    let stage = shop(&kafka, QUICK);
    let mut feed = Feed { stage: &stage, orders: Orders { count: 200_000, customers: 2_000 }, sent: 0 };
    let names = ["a", "b"];
    let mut instances = names.map(|name| stage.start(name));
    let mut random = fastrand::Rng::with_seed(3);

    for round in 0..10 {
        let victim = round % 2;
        instances[victim].wait_for_log("task started", 1);
        feed.more(12_000);
        thread::sleep(Duration::from_millis(random.u64(..40)));
        instances[victim].kill9();
        instances[victim] = stage.start(names[victim]);
    }

    for victim in [0, 1] {
        instances[victim].wait_for_log("task started", 1);
        feed.more(15_000);
        instances[victim].freeze();
        // Only the other instance, having taken over all partitions, can settle these.
        stage.send(feed.orders.some_records(feed.sent..feed.sent + 1_000));
        feed.sent += 1_000;
        feed.wait_for_all();
        let started = instances[victim].log().matches("task started").count();
        instances[victim].thaw();
        instances[victim].wait_for_log("task started", started + 1);
    }

    feed.more(30_000);
    kafka.freeze();
    wait_until("an instance gives its transaction up", || {
        instances
            .iter()
            .any(|instance| instance.log().contains("did not take") || instance.log().contains("waiting for Kafka"))
    });
    thread::sleep(Duration::from_secs(4));
    for instance in &instances {
        assert!(instance.peak_rss_bytes() < 200 << 20, "an outage must not fill memory");
    }
    kafka.thaw();

    feed.finish(&mut instances);
}

/// Every change of membership moves partitions while transactions are open on them.
fn scale_up_and_down(settings: &str) {
    let stage = shop(Kafka::shared(), settings);
    let mut feed = Feed { stage: &stage, orders: Orders { count: 40_000, customers: 300 }, sent: 0 };
    let mut instances = vec![stage.start("first")];
    for round in 0..3 {
        instances.push(stage.start(&format!("later-{round}")));
        feed.more(6_000);
        instances[1].wait_for_log("task started", 1);
        feed.more(6_000);
        assert!(instances.remove(0).terminate().success());
    }
    feed.finish(&mut instances);
}

#[test]
fn instances_come_and_go_under_load() {
    scale_up_and_down(QUICK);
}

#[test]
fn instances_come_and_go_under_the_consumer_protocol() {
    scale_up_and_down("consumer: {group.protocol: consumer}");
}

/// Returns between the two rounds of a rebalance. The first instance waits there for some seconds, for the call that it
/// has made for the partition that it is to let go.
fn handing_over(settings: &str) -> (Stage<'static>, Service, [Instance; 2]) {
    let (stage, service) = (Stage::new(Kafka::shared(), 2, ""), Service::new(|_| 200));
    stage.rewrite(settings, &service.steps("value"));
    stage.set_admin("{listen: '127.0.0.1:0'}");
    service.stall(|_| true);
    stage.send(one_in_each_partition(0, 2));
    let first = stage.start("a");
    // A restart that finds a partition unread would join anew for that reason.
    wait_until("both partitions have an offset", || stage.committed() == [Some(0); 2]);
    wait_until("both have a call in flight", || service.calls().len() >= 2);
    let second = stage.start("b");
    let scraper = Scraper::of(&second);
    wait_until("the first round is over", || scraper.status_of("/readyz") == 200);
    (stage, service, [first, second])
}

fn one_in_each_partition(first: i32, partitions: i32) -> impl Iterator<Item = Record> {
    (0..partitions).map(move |partition| Record::new("k", (first + partition).to_string()).in_partition(partition))
}

fn sorted_outputs(stage: &Stage<'_>) -> Vec<u32> {
    let mut numbers = stage.output_numbers();
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_partition_finds_an_owner_when_its_last_one_restarts_in_a_handover() {
    let (stage, service, [mut first, _second]) = handing_over("");
    first.kill9();
    service.release();
    stage.drain_as("a").succeeded();
    assert_eq!(sorted_outputs(&stage), [0, 1]);
}

#[test]
fn an_instance_whose_source_grows_in_a_handover_follows_later_rebalances() {
    let (stage, service, [first, mut second]) = handing_over("consumer: {topic.metadata.refresh.interval.ms: 100}");
    stage.kafka.add_partitions(&stage.input, 3);
    first.wait_for_log("partitions revoked", 1);
    service.release();
    stage.project.run("topics apply topology.yaml").succeeded();
    wait_until("the first records have settled", || stage.committed()[..2] == [Some(1); 2]);

    assert!(second.terminate().success());
    stage.send(one_in_each_partition(2, 3));
    wait_until("the first instance has taken over", || stage.committed() == [Some(2), Some(2), Some(1)]);
    assert_eq!(sorted_outputs(&stage), [0, 1, 2, 3, 4]);
}

#[test]
fn of_two_instances_with_one_id_the_older_exits_and_says_why() {
    let stage = shop(Kafka::shared(), "");
    let mut feed = Feed { stage: &stage, orders: Orders { count: 10_000, customers: 100 }, sent: 0 };
    let mut older = stage.start("twin");
    feed.more(8_000);
    let newer = stage.start("twin");
    assert_eq!(older.wait().code(), Some(1));
    assert!(older.log().contains("Give each instance its own `--instance`"));
    feed.finish(&mut [newer]);
}
