use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;

use super::{Row, Rows, Untaken, spell_key};
use crate::base::record::{Header, NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::format::json;
use crate::plan::Stage;
use crate::store::{Changelog, Checkpoint, Disk, MemoryStore, Store};
use crate::stored::table_row;
use crate::tests::compatibility::golden;
use crate::topology::{self, Reach};

/// It looks up one table.
pub fn stage(key_format: &str) -> Arc<Stage> {
    let text = format!(
        "name: t\ntables: {{rows: {{topic: rows, key_format: {key_format}}}}}
stages: {{s: {{from: in, steps: [lookup: {{table: rows, into: row}}], to: out}}}}"
    );
    let plan = topology::compile(&text, Path::new("t.yaml"), Arc::default(), Reach::Offline, &Default::default());
    plan.unwrap_or_else(|mistakes| panic!("{mistakes}")).stages.remove(0)
}

fn put(rows: &mut Rows, key: &str, value: Option<&str>) -> Result<(), Untaken> {
    let record = Record { key: Some(key.as_bytes()), value: value.map(str::as_bytes), ..Record::default() };
    rows.put((0, &record), &Catalog::default(), &Bump::new())
}

/// `key` is JSON.
fn get(stage: &Stage, rows: &Rows, key: &str) -> Option<String> {
    let arena = Bump::new();
    let key = spell_key(json::decode(key.as_bytes(), &arena).unwrap(), &stage.tables[0].codecs.key, &arena);
    match Row::read(rows.get(key.unwrap()?, &arena).unwrap())? {
        Row::Value(value, _) => Some(String::from_utf8(value.to_vec()).unwrap()),
        Row::Claimed => panic!("no row here is claimed"),
    }
}

#[test]
fn a_key_is_found_however_its_writer_spelt_it() {
    let stage = stage("json");
    let mut rows = Rows::in_memory(&stage.tables).remove(0);
    put(&mut rows, r#"{ "shop": "\u0061", "id": [{"y": 2, "x": 1}] }"#, Some("1")).unwrap();
    put(&mut rows, " 7", Some("2")).unwrap();
    assert_eq!(get(&stage, &rows, r#"{"id":[{"x":1,"y":2}],"shop":"a"}"#).unwrap(), "1");
    assert_eq!(get(&stage, &rows, r#"{"id":[{"x":2,"y":1}],"shop":"a"}"#), None);
    assert_eq!(["7", r#""7""#].map(|key| get(&stage, &rows, key).unwrap()), ["2", "2"]);
    for unreadable in ["{", "null"] {
        assert!(matches!(put(&mut rows, unreadable, Some("3")), Err(Untaken::Key(_))));
    }
}

#[test]
fn lookups_agree_with_a_map_through_changes_saves_and_reopenings() {
    let (stage, folder, mut random) = (stage("text"), tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (disk, mut model) = (Disk::open(folder.path()).unwrap(), std::collections::HashMap::new());
    let open = || Rows::open((&stage.tables, 0), disk.store(&Partition::new("rows", 0)).unwrap(), &[], 0).unwrap();
    let mut rows = open();
    for turn in 0..5000 {
        // Empty, short, and too long to be stored as it is.
        let key = "k".repeat(random.usize(..60));
        match random.u8(..100) {
            0 => rows.save().unwrap(),
            1 => rows = rows.save().map(|()| open()).unwrap(),
            2..15 => _ = (put(&mut rows, &key, None).unwrap(), model.remove(&key)),
            15..40 => {
                let value = if turn % 500 == 0 { "x".repeat(2 << 20) } else { "v".repeat(turn % 7) };
                put(&mut rows, &key, Some(&value)).unwrap();
                model.insert(key, value);
            }
            _ => assert!(get(&stage, &rows, &format!("\"{key}\"")).as_ref() == model.get(&key), "turn {turn}"),
        }
    }
}

#[test]
fn only_the_tail_is_read_unless_the_store_cannot_be_trusted() {
    let log = |topic_id: &str, first, end| Changelog {
        topic_id: topic_id.into(),
        first: NextOffset(first),
        end: NextOffset(end),
        deletes_kept_ms: 1000,
    };
    // Where reading goes on in a store that had read two partitions to 5, and whether its row is kept.
    let reopen = |key_format, logs: &[Changelog], now_ms| {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::open(folder.path()).unwrap();
        let store = || disk.store(&Partition::new("rows", 0)).unwrap();
        let mut rows = Rows::open((&stage("text").tables, 0), store(), &[log("a", 0, 5), log("a", 0, 5)], 0).unwrap();
        put(&mut rows, "7", Some("1")).unwrap();
        (0..2).for_each(|partition| rows.pass_to(partition, NextOffset(5)));
        rows.save().unwrap();
        let stage = stage(key_format);
        let rows = Rows::open((&stage.tables, 0), store(), logs, now_ms).unwrap();
        (Vec::from_iter(rows.positions().iter().map(|next| next.0)), get(&stage, &rows, "7").is_some())
    };
    let (same, longer) = (log("a", 0, 5), log("a", 0, 9));
    assert_eq!(reopen("text", &[same.clone(), longer.clone()], 499), (vec![5, 5], true));
    assert_eq!(reopen("text", &[same.clone(), same.clone()], 9000), (vec![5, 5], true));
    assert_eq!(reopen("text", &[same.clone(), same.clone(), longer.clone()], 499), (vec![5, 5, 0], true));

    assert_eq!(reopen("text", &[same.clone(), longer], 500), (vec![0, 0], false));
    assert_eq!(reopen("text", &[log("b", 0, 5), log("b", 0, 5)], 0), (vec![0, 0], false));
    assert_eq!(reopen("text", &[same.clone(), log("a", 0, 4)], 0), (vec![0, 0], false));
    assert_eq!(reopen("text", &[same.clone(), log("a", 6, 9)], 0), (vec![0, 6], false));
    assert_eq!(reopen("json", &[same.clone(), same], 0), (vec![0, 0], false));
}

#[test]
fn the_newest_record_of_a_key_wins_whichever_partition_is_read_first() {
    let stage = stage("text");
    let after = |records: &[(i32, i64, Option<&str>)]| {
        let mut rows = Rows::in_memory(&stage.tables).remove(0);
        for &(partition, timestamp, value) in records {
            let (timestamp, value) = (Some(timestamp), value.map(str::as_bytes));
            let record = Record { key: Some(b"7"), value, timestamp, ..Record::default() };
            rows.put((partition, &record), &Catalog::default(), &Bump::new()).unwrap();
        }
        get(&stage, &rows, "7")
    };
    for (newest, newest_ms) in [(Some("new"), 20), (None, 20), (Some("new"), 10)] {
        let (old, new) = ((0, 10, Some("old")), (1, newest_ms, newest));
        assert_eq!([after(&[old, new]).as_deref(), after(&[new, old]).as_deref()], [newest; 2]);
    }
    assert_eq!(after(&[(0, 20, Some("first")), (0, 10, Some("second"))]).unwrap(), "second");
}

#[test]
fn a_store_of_version_1_is_built_again_from_its_topic() {
    let golden = include_str!("../../../tests/golden/table-v1.hex").lines();
    let parts = Vec::from_iter(golden.map(|line| hex::decode(line).unwrap()));
    let (stage, mut store) = (stage("json"), Box::<MemoryStore>::default());
    let entries = [(1, 5), (3, 4)].map(|(key, value)| (parts[key][..].into(), Some(parts[value].clone())));
    let topic_id = String::from_utf8(parts[0].clone()).unwrap();
    store.apply(entries.into(), &Checkpoint { topic_id, next: NextOffset(0), at_ms: 0 }).unwrap();
    let log = Changelog { topic_id: "id".into(), first: NextOffset(0), end: NextOffset(258), deletes_kept_ms: 1000 };
    let rows = Rows::open((&stage.tables, 0), store, &vec![log; 3], 0).unwrap();
    assert_eq!(rows.positions(), [NextOffset(0); 3]);
    assert_eq!(rows.get(&[b'k'; 31], &Bump::new()).unwrap(), b"");
}

#[test]
fn the_stored_form_is_that_of_version_2() {
    let header = Header { name: b"__value_schema_id", value: Some(b"\0id") };
    let parts = [
        table_row::identity("id", &stage("json").tables[0].codecs.key).into_bytes(),
        table_row::row_key(&[b'k'; 31]).to_vec(),
        table_row::row_key(&[b'k'; 32]).to_vec(),
        table_row::position_key(2).to_vec(),
        table_row::position(NextOffset(258)),
        table_row::row(b"v", &[]),
        table_row::row(b"v", &[header]),
        table_row::row(b"v", &[crate::stored::claim::Claim::HEADER]),
        table_row::Version { timestamp: 258, partition: 3 }.before(&table_row::row(b"v", &[])),
    ];
    let written = Vec::from_iter(parts.iter().map(hex::encode));
    assert_eq!(written, Vec::from_iter(include_str!("../../../tests/golden/table-v2.hex").lines()));
    assert!(matches!(Row::read(&parts[6]), Some(Row::Value(b"v", Some(read))) if read == header));
}

#[test]
fn keys_are_spelt_as_in_version_1() {
    let (stage, arena) = (stage("json"), Bump::new());
    let keys = [r#""a b""#, "7", "1.50", "true", r#"[1, "a"]"#, r#"{"b": {"d": 1, "c": null}, "a": "x"}"#];
    let lines = keys.map(|key| {
        let spelt = spell_key(json::decode(key.as_bytes(), &arena).unwrap(), &stage.tables[0].codecs.key, &arena);
        format!("{key}\t{}\n", str::from_utf8(spelt.unwrap().unwrap()).unwrap())
    });
    golden::hold("table-keys-v1.tsv", &lines.concat());
}
