//! Works out the join and the windows from their sources in one batch, and holds the stage's results against that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rdkafka::Message;
use serde::Deserialize;

use super::shop::{CLOSING, CONFIRMATIONS, DEADLINE_MS, LATE, ORDERS, ORPHANS, RECONCILED, TAKINGS, WINDOW_MS};
use crate::support::Kafka;
use crate::support::checker::{Fate, Id, Input, check};

/// A record of any of the stage's topics.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Entry {
    key: String,
    id: Id,
    card: String,
    shop: String,
    at: i64,
    amount: u64,
    partner: Option<Id>,
    start: String,
    orders: u64,
    confirmed: u64,
    total: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Sums {
    orders: u64,
    confirmed: u64,
    total: u64,
}

pub struct Recount {
    /// Each has its partner, and they are in the order of their times.
    orders: Vec<Entry>,
    confirmations: Vec<Entry>,
    taken: HashSet<Id>,
    /// By shop and start.
    windows: BTreeMap<(String, i64), Sums>,
}

impl Recount {
    /// `sent` orders were acknowledged, and as many confirmations.
    pub fn read(kafka: &Kafka, sent: u64) -> Recount {
        let [orders, confirmations] = [ORDERS, CONFIRMATIONS].map(|topic| entries(kafka, topic));
        assert_eq!([orders.len(), confirmations.len()], [sent as usize; 2], "Kafka itself has lost records");
        Recount::of(orders, confirmations)
    }

    fn of(mut orders: Vec<Entry>, confirmations: Vec<Entry>) -> Recount {
        orders.sort_by_key(|order| order.at);
        let by_time = BTreeMap::from_iter(confirmations.iter().map(|it| ((it.card.clone(), it.at), it.id)));
        let mut windows = BTreeMap::<_, Sums>::new();
        for order in &mut orders {
            let interval = (order.card.clone(), order.at)..=(order.card.clone(), order.at + DEADLINE_MS);
            order.partner = by_time.range(interval).next().map(|(_, &id)| id);
            let sums = windows.entry((order.shop.clone(), order.at - order.at % WINDOW_MS)).or_default();
            sums.orders += 1;
            sums.confirmed += u64::from(order.partner.is_some());
            sums.total += order.amount;
        }
        windows.retain(|(shop, _), _| shop != CLOSING);
        let taken = orders.iter().filter_map(|order| order.partner).collect();
        Recount { orders, confirmations, taken, windows }
    }

    /// How many records each target must have in the end.
    pub fn outputs(&self) -> [(&'static str, usize); 3] {
        let orphans = self.confirmations.len() - self.taken.len();
        [(RECONCILED, self.orders.len()), (ORPHANS, orphans), (TAKINGS, self.windows.len())]
    }

    pub fn inputs(&self) -> [(&'static str, usize); 2] {
        [(ORDERS, self.orders.len()), (CONFIRMATIONS, self.confirmations.len())]
    }

    pub fn summary(&self) -> String {
        let (orders, missed) = (self.orders.len(), self.orders.iter().filter(|it| it.partner.is_none()).count());
        format!("{} matches, {missed} missed deadlines, {} windows", orders - missed, self.windows.len())
    }

    pub fn findings(&self, kafka: &Kafka) -> Vec<String> {
        assert!(
            self.outputs().iter().all(|(_, count)| *count > 0) && !self.taken.is_empty(),
            "the run shows too little"
        );
        let [late, reconciled, orphans, takings] = [LATE, RECONCILED, ORPHANS, TAKINGS].map(|it| entries(kafka, it));
        let late = late.iter().map(|it| format!("late: record {} of {}, at {}", it.id, it.card, it.at));
        late.chain(self.of_the_join(&reconciled, &orphans)).chain(self.of_the_windows(&takings)).collect()
    }

    /// A card's pairs keep their order, and so do its missed deadlines. A pair may overtake an order that still waits.
    fn of_the_join(&self, reconciled: &[Entry], orphans: &[Entry]) -> Vec<String> {
        let ids = |outputs: &[Entry]| Vec::from_iter(outputs.iter().map(|output| output.id));
        let order = |it: &Entry| {
            let key = Some((it.card.clone(), it.partner.is_some()));
            Input { id: it.id, key, fate: Fate::Delivered }
        };
        let confirmation = |it: &Entry| {
            let fate = if self.taken.contains(&it.id) { Fate::Filtered } else { Fate::Delivered };
            Input { id: it.id, key: None::<()>, fate }
        };
        let of_orders = check(&Vec::from_iter(self.orders.iter().map(order)), &ids(reconciled), &[]);
        let of_orphans = check(&Vec::from_iter(self.confirmations.iter().map(confirmation)), &ids(orphans), &[]);
        let mut findings = Vec::from_iter(of_orders.iter().map(|finding| format!("{RECONCILED}: {finding:?}")));
        findings.extend(of_orphans.iter().map(|finding| format!("{ORPHANS}: {finding:?}")));
        let orders = HashMap::<_, _>::from_iter(self.orders.iter().map(|order| (order.id, order)));
        for (output, order) in reconciled.iter().filter_map(|it| Some((it, orders.get(&it.id)?))) {
            if output.partner != order.partner {
                let (id, at, found, due) = (order.id, order.at, output.partner, order.partner);
                findings.push(format!("{RECONCILED}: order {id}, at {at}, has the partner {found:?} and not {due:?}"));
            }
        }
        findings
    }

    /// Each window comes once, with its sums, and after its shop's earlier ones.
    fn of_the_windows(&self, takings: &[Entry]) -> Vec<String> {
        let (mut findings, mut seen, mut latest) = (Vec::new(), BTreeSet::new(), HashMap::new());
        for result in takings {
            let window = (result.key.clone(), result.start.parse::<jiff::Timestamp>().unwrap().as_millisecond());
            let found = Sums { orders: result.orders, confirmed: result.confirmed, total: result.total };
            let due = self.windows.get(&window);
            if due != Some(&found) {
                findings.push(format!("{TAKINGS}: {window:?} has {found:?} and not {due:?}"));
            }
            if !seen.insert(window.clone()) {
                findings.push(format!("{TAKINGS}: {window:?} is repeated"));
            } else if latest.insert(&result.key, window.1) > Some(window.1) {
                findings.push(format!("{TAKINGS}: {window:?} is overtaken"));
            }
        }
        let lost = self.windows.keys().filter(|window| !seen.contains(window));
        findings.extend(lost.map(|window| format!("{TAKINGS}: {window:?} is lost")));
        findings
    }
}

fn entries(kafka: &Kafka, topic: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    kafka.scan(topic, |message| {
        let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
        entries.push(Entry { key, ..serde_json::from_slice(message.payload().unwrap()).unwrap() });
    });
    entries
}

#[test]
fn the_recount_notices_a_wrong_match_a_wrong_deadline_and_a_wrong_window() {
    let event = |(id, at)| Entry { id, at, amount: 5, shop: "s".into(), ..Entry::default() };
    let (orders, confirmations) = ([(1, 0), (2, 500), (3, 2000)], [(1, 1000), (2, 3001)]);
    let recount = Recount::of(orders.map(event).into(), confirmations.map(event).into());
    let result = |(id, partner)| Entry { id, partner, ..Entry::default() };
    let (first, second, missed, orphan) = ((1, Some(1)), (2, Some(1)), (3, None), [result((2, None))]);
    let join = |results: [_; 3], orphans| recount.of_the_join(&results.map(result), orphans).join("\n");
    assert_eq!(join([first, missed, second], &orphan), "");
    assert!(join([second, first, missed], &orphan).contains("Overtaken"));
    assert!(join([first, first, missed], &orphan).contains("Repeated"));
    assert!(join([first, second, missed], &[]).contains("orphans: Lost"));
    assert!(join([(1, None), second, missed], &orphan).contains("None and not Some(1)"));
    assert!(join([first, second, (3, Some(2))], &orphan).contains("Some(2) and not None"));

    let window = |&(second, orders, confirmed): &(u8, u64, u64)| {
        let start = format!("1970-01-01T00:00:0{second}Z");
        Entry { key: "s".into(), start, orders, confirmed, total: 5 * orders, ..Entry::default() }
    };
    let windows = |results: &[_]| recount.of_the_windows(&Vec::from_iter(results.iter().map(window))).join("\n");
    let (early, later) = ((0, 2, 2), (2, 1, 0));
    assert_eq!(windows(&[early, later]), "");
    assert!(windows(&[later, early]).contains("overtaken"));
    assert!(windows(&[early, early, later]).contains("repeated"));
    assert!(windows(&[early]).contains("lost"));
    assert!(windows(&[(0, 2, 1), later]).contains("and not"));
}
