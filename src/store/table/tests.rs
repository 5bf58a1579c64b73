use std::collections::BTreeSet;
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

const AS_OF: &str = "as_of: meta.timestamp";

/// It looks up one table.
pub fn stage(key_format: &str) -> Arc<Stage> {
    stage_with(&format!("key_format: {key_format}"), "")
}

/// The table and the lookup have these further keys.
fn stage_with(table: &str, lookup: &str) -> Arc<Stage> {
    let text = format!(
        "name: t\ntables: {{rows: {{topic: rows, {table}}}}}
stages: {{s: {{from: in, steps: [lookup: {{table: rows, into: row, {lookup}}}], to: out}}}}"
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
    let key = stage.tables[0].spell(json::decode(key.as_bytes(), &arena).unwrap(), &arena);
    text_of(rows.get(key.unwrap()?, &arena).unwrap())
}

fn text_of(row: &[u8]) -> Option<String> {
    match Row::read(row)? {
        Row::Untimed => Some("untimed".into()),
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
fn a_store_is_built_again_if_it_is_of_version_2_or_of_other_expressions_or_history() {
    let version_2 = hex::decode(golden::read("table-v2.hex").lines().next().unwrap()).unwrap();
    let forms = [
        ("", ""),
        ("key: value.a", ""),
        ("key: value.b", ""),
        ("key: value.b, format: text", ""),
        ("", AS_OF),
        ("history: 8d", AS_OF),
        ("time: value.a", AS_OF),
    ];
    let identity = |(table, lookup)| stage_with(&format!("key_format: json, {table}"), lookup).tables[0].identity("id");
    let all = BTreeSet::from_iter(forms.map(identity).into_iter().chain([String::from_utf8(version_2).unwrap()]));
    assert_eq!(all.len(), forms.len() + 1);
}

#[test]
fn the_stored_form_is_that_of_version_3() {
    let header = Header { name: b"__value_schema_id", value: Some(b"\0id") };
    let mut lines = Vec::new();
    for (table, lookup) in [("key_format: json", ""), ("history: 1h", AS_OF), ("key: value, time: key", AS_OF)] {
        let stage = stage_with(table, lookup);
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::open(folder.path()).unwrap();
        let store = || disk.store(&Partition::new("rows", 0)).unwrap();
        let log = Changelog { topic_id: "id".into(), first: NextOffset(0), end: NextOffset(9), deletes_kept_ms: 1 };
        let mut rows = Rows::open((&stage.tables, 0), store(), &[log.clone(), log], 0).unwrap();
        let records = [
            (r#"{"id":7}"#, Some("1"), vec![header]),
            ("1234567890123456789012345678901234", Some("2"), vec![crate::stored::claim::Claim::HEADER]),
            ("8", Some("3"), vec![]),
            ("8", None, vec![]),
        ];
        for (offset, (key, value, headers)) in (0..).zip(&records) {
            let (key, value, timestamp) = (Some(key.as_bytes()), value.map(str::as_bytes), Some(258 + offset));
            let put =
                rows.put((1, &Record { offset, timestamp, key, value, headers }), &Catalog::default(), &Bump::new());
            assert!(matches!(put, Ok(()) | Err(Untaken::Key(_))));
        }
        rows.pass_to(1, NextOffset(4));
        rows.save().unwrap();
        lines.push(format!("{}\n", store().checkpoint().unwrap().unwrap().topic_id));
        let mut show = |key: &[u8], value: &[u8]| {
            lines.push(format!("{}\t{}\n", hex::encode(key), hex::encode(value)));
            true
        };
        store().scan(b"a".as_slice()..b"z".as_slice(), &mut show).unwrap();
    }
    golden::hold("table-v3.tsv", &lines.concat());
    assert!(
        matches!(Row::read(&table_row::row(b"v", &[header])), Some(Row::Value(b"v", Some(read))) if read == header)
    );
}

#[test]
fn a_key_with_one_field_is_also_found_by_its_value() {
    let stage = stage("json");
    let mut rows = Rows::in_memory(&stage.tables).remove(0);
    let found = |rows: &Rows, keys: [&str; 3]| keys.map(|key| get(&stage, rows, key).unwrap_or_default());
    let plain = ["7", r#""7""#, r#""a\"b""#];
    assert_eq!(found(&rows, plain), ["", "", ""]);
    for (key, value) in [(r#"{"id": 7}"#, "1"), (r#"{"id": "a\"b"}"#, "2"), (r#"{"id": 8, "x": 9}"#, "3")] {
        put(&mut rows, key, Some(value)).unwrap();
    }
    assert_eq!(found(&rows, plain), ["1", "1", "2"]);
    assert_eq!(found(&rows, ["8", r#""8,\"x\":9""#, r#"{"other": 7}"#]), ["", "", ""]);
    put(&mut rows, r#"{"other": 7}"#, Some("4")).unwrap();
    put(&mut rows, "7", Some("5")).unwrap();
    assert_eq!(found(&rows, [r#"{"id": 7}"#, r#"{"other": 7}"#, "7"]), ["1", "4", "5"]);
    for key in ["7", r#"{"id": 7}"#, r#"{"other": 7}"#] {
        assert!(get(&stage, &rows, "7").is_some());
        put(&mut rows, key, None).unwrap();
    }
    assert_eq!(get(&stage, &rows, "7"), None);
}

#[test]
fn a_row_whose_key_fails_is_skipped_and_still_replaces_the_one_before() {
    let stage = stage_with("key: value.mail", "");
    let mut rows = Rows::in_memory(&stage.tables).remove(0);
    for bad in ["{", "{}", r#"{"mail": null}"#] {
        put(&mut rows, "1", Some(r#"{"mail": {"to": "a"}}"#)).unwrap();
        assert!(get(&stage, &rows, r#""a""#).is_some());
        assert!(matches!(put(&mut rows, "1", Some(bad)), Err(Untaken::Key(_))));
        assert_eq!([r#""a""#, "1"].map(|key| get(&stage, &rows, key)), [None, None]);
    }
}

/// A record of the topic. Its value, if it has one, names it by its offset.
struct Written {
    own_key: u8,
    /// What `key` gives it, or `None` for a tombstone.
    found_by: Option<u8>,
    timestamp: i64,
    time: i64,
}

#[test]
fn versions_and_keys_agree_with_the_whole_log_through_disorder_sweeps_and_reopenings() {
    const HISTORY_MS: i64 = 300;
    for seed in 0..8 {
        let (has_key, has_time, mut random) = (seed % 2 == 0, seed % 4 < 2, fastrand::Rng::with_seed(seed));
        let keys = [(has_key, "key: value.by, "), (has_time, "time: timestampMillis(value.at), ")];
        let keys = String::from_iter(keys.iter().filter(|(is_on, _)| *is_on).map(|(_, key)| *key));
        let (stage, folder) =
            (stage_with(&format!("{keys}history: {HISTORY_MS}ms"), AS_OF), tempfile::tempdir().unwrap());
        let disk = Disk::open(folder.path()).unwrap();
        let store = || disk.store(&Partition::new("rows", 0)).unwrap();
        let empty = Changelog { topic_id: "id".into(), first: NextOffset(0), end: NextOffset(0), deletes_kept_ms: 1 };
        let open = || Rows::open((&stage.tables, 0), store(), &vec![empty.clone(); 2], 0).unwrap();
        let (mut rows, mut log, mut newest) = (open(), Vec::<Written>::new(), i64::MIN);
        let value =
            |offset: usize, it: &Written| Some(format!(r#"{{"by":{},"at":{},"n":{offset}}}"#, it.found_by?, it.time));
        for offset in 0..1500 {
            let mut near = || offset as i64 * 5 + 1000 - if random.u8(..20) == 0 { 800 } else { random.i64(0..4) * 5 };
            let (timestamp, own_time, own_key) = (near(), near(), random.u8(..12));
            let found_by = (random.u8(..5) > 0).then(|| if has_key { random.u8(..8) } else { own_key });
            let time = if has_time && found_by.is_some() { own_time } else { timestamp };
            log.push(Written { own_key, found_by, timestamp, time });
            newest = newest.max(time.min(timestamp));
            let (key, text) = (own_key.to_string(), value(offset, &log[offset]));
            let (key, text, timestamp) = (Some(key.as_bytes()), text.as_deref().map(str::as_bytes), Some(timestamp));
            let record = Record { offset: offset as i64, timestamp, key, value: text, headers: &[] };
            rows.put((i32::from(own_key % 2), &record), &Catalog::default(), &Bump::new()).unwrap();
            match random.u8(..100) {
                0 => rows = rows.save().map(|()| open()).unwrap(),
                1..10 => rows.save().unwrap(),
                _ => {}
            }

            let (wanted, time) = (random.u8(..12), newest - random.i64(-20..HISTORY_MS + 20));
            let expected = |as_of: Option<i64>| {
                let known = || log.iter().enumerate().filter(|(_, it)| as_of.is_none_or(|time| it.time <= time));
                let of_key =
                    |key| known().filter(|(_, it)| it.own_key == key).max_by_key(|(_, it)| as_of.map(|_| it.time));
                let found = (0..12).filter_map(of_key).filter(|(_, it)| it.found_by == Some(wanted));
                let age = |it: &Written| if as_of.is_some() { it.time } else { it.timestamp };
                found.max_by_key(|(offset, it)| (age(it), it.own_key % 2, *offset)).and_then(|(at, it)| value(at, it))
            };
            let key = wanted.to_string();
            assert_eq!(get(&stage, &rows, &key), expected(None), "seed {seed}, offset {offset}");
            let found = rows.get_as_of(key.as_bytes(), time, &Bump::new()).unwrap().map(text_of);
            assert_eq!(
                found,
                (time >= newest - HISTORY_MS).then(|| expected(Some(time))),
                "seed {seed}, offset {offset}"
            );
        }
        (0..2).for_each(|_| rows.save().unwrap());
        let mut entries = 0;
        let mut count = |_: &[u8], _: &[u8]| {
            entries += 1;
            true
        };
        store().scan(b"a".as_slice()..b"z".as_slice(), &mut count).unwrap();
        assert!(entries < 250, "seed {seed}: {entries} entries are left of 60 versions in the history");
    }
}

#[test]
fn a_sweep_of_many_steps_frees_all_but_the_last_version_and_a_row_from_the_future_frees_nothing() {
    let (stage, folder) = (stage_with("history: 1h", AS_OF), tempfile::tempdir().unwrap());
    let disk = Disk::open(folder.path()).unwrap();
    let store = || disk.store(&Partition::new("rows", 0)).unwrap();
    let mut rows = Rows::open((&stage.tables, 0), store(), &[], 0).unwrap();
    rows.set_clock(10_000_000);
    let mut versions_after = |key: &[u8], times: std::ops::Range<i64>| {
        for time in times {
            let record = Record { key: Some(key), value: Some(b"1"), timestamp: Some(time), ..Record::default() };
            rows.put((0, &record), &Catalog::default(), &Bump::new()).unwrap();
        }
        (0..8).for_each(|_| rows.save().unwrap());
        let mut versions = 0;
        let mut count = |_: &[u8], _: &[u8]| {
            versions += 1;
            true
        };
        store().scan(table_row::VERSIONS, &mut count).unwrap();
        versions
    };
    assert_eq!(versions_after(b"a", 0..5000), 5000);
    assert_eq!(versions_after(b"b", 90_000_000..90_000_001), 5001);
    assert_eq!(versions_after(b"c", 10_000_000..10_000_001), 3);
    assert_eq!(rows.get_as_of(b"a", 9_000_000, &Bump::new()).unwrap().and_then(text_of).unwrap(), "1");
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
