//! Judges the history from the logs and the database alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use rdkafka::Message;
use serde::Deserialize;
use serde_json::Value;

use super::bank::{ADVICES, BALANCES, BOOKED, LETTERS, PAYMENTS, TARIFFS};
use super::recount::Recount;
use super::site::Site;
use crate::support::checker::{Fate, Id, Input, check};

/// A record of any of the bank's topics.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Entry {
    account: String,
    id: Id,
    amount: u64,
    #[serde(alias = "booking")]
    bookings: u64,
    balance: u64,
    tariff: u64,
    /// That of a tariff, or of a payment under it.
    fee: u64,
    fees: u64,
}

/// Returns a line on what it has read. `sent` different payments were acknowledged.
pub fn judge(site: &Site, sent: u64, recount: &Recount) -> String {
    let [mut payments, booked, balances, advices] =
        [PAYMENTS, BOOKED, BALANCES, ADVICES].map(|topic| entries(site, topic));
    let (payments_with_repeats, mut known) = (payments.len(), HashSet::new());
    payments.retain(|payment| known.insert(payment.id));
    assert_eq!(payments.len() as u64, sent, "Kafka itself has lost payments");
    let fees = HashMap::<_, _>::from_iter(entries(site, TARIFFS).into_iter().map(|row| (row.account, row.fee)));
    payments.iter_mut().for_each(|payment| payment.fee = fees[&payment.tariff.to_string()]);

    let mut findings = recount.findings(site.kafka());
    for (topic, outputs) in [(BOOKED, &booked), (BALANCES, &balances), (ADVICES, &advices)] {
        findings.extend(discrepancies(&payments, topic, outputs));
    }
    let waiting = site.database.number("SELECT count(*) FROM outbox");
    findings.extend((waiting > 0).then(|| format!("{waiting} rows are left in the outbox")));
    let mut books = BTreeMap::<&str, (u64, u64)>::new();
    for payment in &payments {
        let (balance, bookings) = books.entry(&payment.account).or_default();
        (*balance, *bookings) = (*balance + payment.amount, *bookings + 1);
    }
    let expected = HashSet::<_>::from_iter(books.iter().map(|(name, (sum, count))| format!("{name}|{sum}|{count}")));
    let rows = HashSet::from_iter(site.database.rows("SELECT name, balance, bookings FROM accounts"));
    findings.extend(rows.symmetric_difference(&expected).map(|row| format!("the database differs at {row}")));

    let (letters, mut lettered) = (site.kafka().read_all(LETTERS), HashSet::new());
    for letter in &letters {
        let place = ["x-original-partition", "x-original-offset", "x-replay-count"].map(|name| letter.header(name));
        if !lettered.insert(place) {
            findings.push(format!("two dead letters for {place:?}"));
        }
    }
    let (calls, mut keys) = (site.service.calls(), HashMap::new());
    for call in &calls {
        if *keys.entry(call.id).or_insert(&call.idempotency_key) != &call.idempotency_key {
            findings.push(format!("payment {} had two idempotency keys", call.id));
        }
    }
    if HashSet::<_>::from_iter(keys.values()).len() < keys.len() {
        findings.push("two payments had one idempotency key".to_owned());
    }
    let counts = [payments_with_repeats, booked.len(), balances.len(), advices.len(), letters.len()];
    let counts = [PAYMENTS, BOOKED, BALANCES, ADVICES, LETTERS].into_iter().zip(counts);
    findings.extend(audit(site, counts.chain(recount.inputs()).chain(recount.outputs()).collect()));
    assert!(!letters.is_empty(), "no dead letter was replayed, so the run has shown too little");
    assert!(
        findings.is_empty(),
        "{} findings, first:\n{}",
        findings.len(),
        findings[..findings.len().min(30)].join("\n")
    );
    let (calls, letters, orders) = (calls.len(), letters.len(), recount.summary());
    format!("{sent} payments, {calls} calls, {letters} dead letters replayed, {orders}, all audited")
}

/// `onceflow audit` must pass, and with the counts that we have found. Its retry topics must be empty.
fn audit(site: &Site, counts: HashMap<&str, usize>) -> Vec<String> {
    // An hour's records may take longer than the harness waits for a command.
    let run = site.project.command("audit topology.yaml --since 30d --json").output().unwrap();
    let [stdout, stderr] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
    let (mut findings, mut audited) = (Vec::new(), HashSet::new());
    for line in stdout.lines() {
        let report: Value = serde_json::from_str(line).unwrap();
        for topic in report["topics"].as_array().unwrap() {
            let name = topic["topic"].as_str().unwrap();
            let count = counts.get(name).map_or(topic["inLedger"].clone(), |&count| count.into());
            if topic["inLedger"] != count || topic["found"] != count || topic["waiting"] != 0 {
                findings.push(format!("the audit should have {count} records in {topic}"));
            }
            audited.insert(name.to_owned());
        }
    }
    if !run.status.success() || !counts.keys().all(|topic| audited.contains(*topic)) {
        findings.push(format!("the audit has not passed: {stdout}{stderr}"));
    }
    findings
}

fn entries(site: &Site, topic: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    site.kafka().scan(topic, |message| {
        let account = String::from_utf8_lossy(message.key().unwrap()).into_owned();
        // Only a tariff has a tombstone.
        entries.extend(message.payload().map(|value| Entry { account, ..serde_json::from_slice(value).unwrap() }));
    });
    entries
}

/// The topic holds each payment once and in its account's order, and the count and sums that go with that place.
fn discrepancies(payments: &[Entry], topic: &str, outputs: &[Entry]) -> Vec<String> {
    let input = |it: &Entry| Input { id: it.id, key: Some(it.account.clone()), fate: Fate::Delivered };
    let (inputs, mut accounts) = (Vec::from_iter(payments.iter().map(input)), HashMap::<&str, [u64; 3]>::new());
    let due = HashMap::<_, _>::from_iter(payments.iter().map(|payment| {
        let sums = accounts.entry(&payment.account).or_default();
        *sums = [sums[0] + 1, sums[1] + payment.amount, sums[2] + payment.fee];
        (payment.id, *sums)
    }));
    let ids = Vec::from_iter(outputs.iter().map(|output| output.id));
    let mut findings = Vec::from_iter(check(&inputs, &ids, &[]).iter().map(|finding| format!("{topic}: {finding:?}")));
    for (output, [bookings, balance, fees]) in outputs.iter().filter_map(|it| Some((it, *due.get(&it.id)?))) {
        let has_wrong_sums = topic != BOOKED && output.balance != balance || topic == BALANCES && output.fees != fees;
        if output.bookings != bookings || has_wrong_sums {
            findings.push(format!("{topic}: {output:?} should be booking {bookings}, balance {balance}, fees {fees}"));
        }
    }
    findings
}

#[test]
fn the_judge_notices_a_loss_a_repeat_a_swap_and_wrong_state() {
    let entry = |id: Id| Entry { id, amount: 5, fee: 1, bookings: id, balance: 5 * id, fees: id, ..Entry::default() };
    let sound = [1, 2, 3].map(entry);
    assert_eq!(discrepancies(&sound, BALANCES, &sound), [""; 0]);
    let first_finding = |outputs: &[Entry]| discrepancies(&sound, BALANCES, outputs).remove(0);
    assert!(first_finding(&[1, 3].map(entry)).contains("Lost"));
    assert!(first_finding(&[1, 2, 2, 3].map(entry)).contains("Repeated"));
    assert!(first_finding(&[2, 1, 3].map(entry)).contains("Overtaken"));
    assert!(first_finding(&[entry(1), entry(2), Entry { balance: 20, ..entry(3) }]).contains("balance 15"));
    assert!(first_finding(&[entry(1), entry(2), Entry { fees: 2, ..entry(3) }]).contains("fees 3"));
}
