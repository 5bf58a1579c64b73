//! Ordinary records that are easy to damage on the way through.

use crate::support::{Kafka, Record, Stage};

/// Without where and when.
fn contents(record: &Record) -> Record {
    Record { partition: None, offset: None, timestamp: None, ..record.clone() }
}

#[test]
fn what_no_step_touches_leaves_byte_for_byte() {
    let stage = Stage::simple("steps:\n  - filter: value != 0");
    let inputs = [
        Record::new("k", " {\"id\" : 9007199254740993,\n \"price\":4.50, \"e\":\"\\u00e9\"} "),
        Record::keyless("{}"),
        Record::new("", "{}"),
        Record::new(b"\xff", "{}"),
        Record::tombstone("k"),
        Record::new("k", "null"),
        Record::new("k", "{}").with_header("t", "1").with_header("u", "2").with_header("t", "3"),
        Record::new("k", "{}").with_null_header("a").with_header("b", "").with_header("n", b"\0\0\0\xff"),
    ];
    let inputs = inputs.map(|record| record.with_timestamp(jiff::Timestamp::now().as_millisecond() - 12_345));
    stage.send(&inputs);
    stage.drain().succeeded();
    let outputs: Vec<_> =
        stage.outputs().into_iter().map(|record| Record { partition: None, offset: None, ..record }).collect();
    assert_eq!(outputs, inputs);
    assert_eq!(stage.dead_letters(), []);
}

#[test]
fn null_and_empty_values_stay_apart_in_outputs_and_dead_letters() {
    let inputs = [Record::tombstone("k"), Record::new("k", "")];
    let stage =
        Stage::simple("from: {topic: '${IN}', format: text, tombstones: process}\nsteps:\n  - require: key == 'k'");
    let failing = inputs.clone().map(|record| Record { key: Some("other".into()), ..record });
    stage.send(inputs.iter().chain(&failing));
    stage.drain().succeeded();
    assert_eq!(stage.outputs().iter().map(contents).collect::<Vec<_>>(), inputs);
    assert_eq!(stage.dead_letters().into_iter().map(|letter| letter.value).collect::<Vec<_>>(), [None, Some(vec![])]);
}

#[test]
fn keys_go_to_the_partitions_that_java_picks() {
    let stage = Stage::new(Kafka::shared(), 6, "");
    let records: Vec<_> = (0..20).map(|number| Record::new(format!("k{number}"), "{}")).collect();
    stage.kafka.send_from_java(&stage.input, &records);
    stage.drain().succeeded();
    let places =
        |records: Vec<Record>| records.into_iter().map(|record| (record.key, record.partition)).collect::<Vec<_>>();
    let expected = places(stage.kafka.read_all(&stage.input));
    assert_eq!(expected.len(), 20);
    assert_eq!(places(stage.outputs()), expected);
}

#[test]
fn every_codec_is_read_and_written() {
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    let stage = Stage::simple("");
    let mut inputs = Vec::new();
    for (read, written) in codecs.iter().zip(codecs.iter().rev()) {
        let records = vec![Record::new(read, format!("\"{}\"", read.repeat(500))); 20];
        stage.kafka.writer(&[("compression.type", read)]).send(&stage.input, &records);
        inputs.extend(records);
        stage.rewrite(&format!("producer: {{compression.type: {written}}}"), "");
        stage.drain().succeeded();
    }
    assert_eq!(stage.outputs().iter().map(contents).collect::<Vec<_>>(), inputs);
}

#[test]
fn aborted_input_is_never_processed() {
    let stage = Stage::simple("");
    stage.kafka.transaction().send(&stage.input, [Record::keyless("1")]).commit();
    stage.kafka.transaction().send(&stage.input, [Record::keyless("2")]).abort();
    stage.send_numbers([3]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 3]);
}

#[test]
fn a_record_over_the_limit_passes_if_it_fits_compressed() {
    let stage = Stage::simple("");
    let large = Record::new("k", format!("\"{}\"", "a".repeat(3 << 20)));
    stage.kafka.writer(&[("compression.type", "lz4"), ("message.max.bytes", "9000000")]).send(&stage.input, [&large]);
    stage.drain().succeeded();
    assert!(stage.outputs().iter().map(contents).eq([large]));
}
