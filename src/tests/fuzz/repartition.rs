//! The value of an `x-repartition` header, given to a later part on a record. The same bytes are also given to it as the
//! value of a handover.

use std::sync::{Arc, LazyLock};

use super::Target;
use super::task::{self, Run};
use crate::base::record::{Header, Record};
use crate::plan::Stage;
use crate::store::Changes;
use crate::stored::handover;
use crate::stored::repartition::{Carried, HEADER};
use crate::task::Input;
use crate::tests::compatibility::plan;
use crate::tests::compatibility::stored::Stored;

pub const TARGET: Target = Target { name: "repartition", seeds, check, rounds: 200 };

static PARTS: LazyLock<[Arc<Stage>; 3]> = LazyLock::new(|| {
    let merging = "aggregate: {fields: {n: count(), last: last(price)}}";
    let joining = "join: {with: other, within: 1m, into: other, unmatched: lone}, set: {other: other}";
    ["dedupe: {id: value, for: 1h}, http: 'http://pay/', set: {price: price, meta: meta}", merging, joining].map(
        |steps| {
            let on_error = "on_error: {compensate: {topic: undo, when: meta.attempt > 0}}";
            let stage =
                format!("from: in, to: out, steps: [let: {{price: value.p}}, key: value.k, {steps}], {on_error}");
            plan(&format!("name: t\nstages:\n  s: {{{stage}}}")).stages.pop().unwrap()
        },
    )
});

fn seeds() -> Vec<Vec<u8>> {
    let files = ["repartitioned", "handover", "join-records"];
    let records = files.into_iter().flat_map(|it| Stored::all(&format!("task-v1/{it}.tsv")));
    let seed = |record: Stored| match record.headers().last()? {
        header if header.name == HEADER => header.value.map(Vec::from),
        _ => record.value.clone(),
    };
    records.filter_map(seed).collect()
}

fn check(input: &[u8]) -> bool {
    let headers = &[Header { name: HEADER, value: Some(input) }];
    let record = Record { headers, ..task::record("k", r#"{"n":1}"#) };
    let handed = Record { key: None, value: Some(input), headers: &[handover::HEADER], ..record };
    for (part, status) in PARTS.iter().flat_map(|part| [(part, 200), (part, 400)]) {
        let mut run = Run::open(part, &[], Changes::new()).unwrap();
        run.status = status;
        [handed, record].into_iter().for_each(|record| run.offer(Input::SOURCE, record).unwrap());
        run.wait(3_600_000).unwrap();
    }
    let Ok((_, Some(carried))) = Carried::split(headers) else { return handover::entries(&handed).is_some() };
    let mut again = Vec::new();
    carried.encode(&mut again);
    assert_eq!(Carried::split(&[Header { name: HEADER, value: Some(&again) }]).unwrap().1, Some(carried));
    true
}
