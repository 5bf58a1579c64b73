//! A record's value on the first line, and then a header on each, as `name=value`. It is read as a dead letter, and
//! given to tasks from their source, a tier and their replay topic.

use std::sync::{Arc, LazyLock};

use super::task::{self, Run};
use super::{Target, halves};
use crate::base::record::{Header, Partition, Record};
use crate::ops::dead_letters::{DeadLetter, envelope_from_json};
use crate::plan::Stage;
use crate::store::Changes;
use crate::stored::claim::Claim;
use crate::task::Blocked;

pub const TARGET: Target = Target { name: "headers", seeds, check, rounds: 100 };

const POLICY: &str = "attempts: 1, retry: [10s], breaker: off, dead_letter: {envelope: json, headers: spring}";

static STAGES: LazyLock<[Arc<Stage>; 2]> = LazyLock::new(|| {
    let window = "aggregate: {window: {tumbling: 1m}, fields: {n: count()}}, set: {end: window.end}";
    ["dedupe: {id: value, for: 1h}, http: 'http://pay/'", &format!("http: 'http://pay/', {window}")]
        .map(|steps| task::stage(steps, POLICY))
});

fn seeds() -> Vec<Vec<u8>> {
    let replays = include_str!("../../../tests/golden/replay-v1.txt").lines().take(2).map(|line| format!("7 {line}"));
    let of_window = replays.clone().take(1).map(|line| line.replacen('7', "{} x-window=t.s 0 60000", 1));
    let written =
        [include_str!("../../../tests/golden/dead-letter-v1.txt"), include_str!("../../../tests/golden/retry-v1.txt")];
    let written = written.into_iter().flat_map(str::lines).map(|line| line.splitn(3, ' ').last().unwrap().to_owned());
    let ours =
        written.chain(replays).chain(of_window).map(|line| line.replacen(" n=", "\nn=", 1).replace(" x-", "\nx-"));
    let claim = include_str!("../../../tests/golden/claim-check-v1.json").to_owned() + "x-claim-check=1";
    let others = [
        "7\nkafka_dlt-original-topic=in\nkafka_dlt-original-partition=\0\0\0\x02\nkafka_dlt-exception-fqcn=E\n\
         kafka_dlt-original-offset=\0\0\0\0\0\0\0\x07\nkafka_dlt-exception-message=é\nkafka_original-timestamp",
        "7\n__streams.errors.topic=in\n__streams.errors.partition=2\n__streams.errors.offset=7\n\
         __streams.errors.exception=E\n__streams.errors.message=m",
        "7\n__connect.errors.topic=in\n__connect.errors.partition=2\n__connect.errors.offset=7\n\
         __connect.errors.stage=S\ntraceparent=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01\ntracestate=a=1",
        &claim,
    ];
    ours.map(String::into_bytes).chain(others.map(Vec::from)).collect()
}

fn check(input: &[u8]) -> bool {
    let mut lines = input.split(|byte| *byte == b'\n');
    let value = lines.next();
    let headers = &Vec::from_iter(lines.map(|line| halves(line, b'=')).map(|(name, value)| Header { name, value }));
    let record = Record { value, headers, ..task::record("k", "") };

    value.and_then(envelope_from_json);
    Claim::carried(value, headers);
    let outcome = (0..3).try_for_each(|at| {
        let mut run = Run::open(&STAGES[input.len() % 2], &[], Changes::new())?;
        run.status = [200, 503][input.len() / 2 % 2];
        run.offer(at, record).and_then(|()| run.wait(3_600_000))
    });
    assert!(matches!(outcome, Ok(()) | Err(Blocked::NewerRetry(_))), "{outcome:?}");

    let origin = DeadLetter::read(&Partition::new("in.DLT", 0), &record).origin.map(|it| (it.partition, it.offset));
    assert!(origin.is_none_or(|(partition, offset)| partition >= 0 && offset >= 0));
    origin.is_some()
}
