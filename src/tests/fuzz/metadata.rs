//! An offset's metadata, from which a task then starts. With a tab in it, the key and the value of a control record.

use std::sync::{Arc, LazyLock};

use super::Target;
use super::task::{self, Run};
use crate::base::record::NextOffset;
use crate::ops::dead_letters::Closed;
use crate::plan::Stage;
use crate::store::Changes;
use crate::stored::control::ControlRecord;
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Input;

pub const TARGET: Target = Target { name: "metadata", seeds, check, rounds: 300 };

static STAGE: LazyLock<Arc<Stage>> =
    LazyLock::new(|| task::stage("http: 'http://pay/'", "attempts: 1, retry: [10s], breaker: off"));

fn seeds() -> Vec<Vec<u8>> {
    let golden = include_str!("../../../tests/golden/offset-metadata-v1.json").trim();
    let with_windows = golden.replace("1}", r#"1,"windows":{"open":1,"watermark":1772359206007,"due":false}}"#);
    let control = [
        include_str!("../../../tests/golden/control-v1.tsv"),
        include_str!("../../../tests/golden/control-steps-v1.tsv"),
    ];
    control.into_iter().flat_map(str::lines).chain([golden, &with_windows]).map(Vec::from).collect()
}

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    text.split_once('\t').map_or_else(|| check_offset_metadata(&text), |(key, value)| check_control(key, value))
}

fn check_offset_metadata(metadata: &str) -> bool {
    let Some(offset_metadata) = OffsetMetadata::decode(metadata).ok().filter(|it| *it != OffsetMetadata::default())
    else {
        return false;
    };
    assert_eq!(OffsetMetadata::decode(&offset_metadata.encode()).unwrap(), offset_metadata);
    assert!(offset_metadata.waiting() >= offset_metadata.held_records);
    let mut run = Run::open(&STAGE, &offset_metadata.tiers, Changes::new()).unwrap();
    run.status = 503;
    [Input::SOURCE, 1, 2].into_iter().for_each(|input| run.offer(input, task::record("k", "7")).unwrap());
    true
}

fn check_control(key: &str, value: &str) -> bool {
    let Ok(Some(entry)) = ControlRecord::decode(key, Some(value.as_bytes())) else { return false };
    let (key, value) = entry.encode();
    assert_eq!(ControlRecord::decode(&key, Some(value.as_bytes())).unwrap().as_ref(), Some(&entry));
    match entry {
        ControlRecord::Manifest(manifest) => {
            assert!(manifest.all_partitions().take(10).all(|partition| manifest.start(&partition).0 >= 0));
        }
        ControlRecord::Closure(closure) => {
            let closed = Closed::of(&closure.topic, &closure.topic_id, vec![closure.clone(); 2]);
            assert!(closed.count(closure.signature.action) >= closure.letters);
            assert!(closure.ranges.iter().all(|&(from, _)| closed.skip(closure.partition, NextOffset(from)).0 >= from));
        }
        ControlRecord::KeyPartitions(_) | ControlRecord::Pause(_) | ControlRecord::Started(_) => {}
    }
    true
}
