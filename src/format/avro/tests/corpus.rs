//! Schemas and container files from other projects.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use apache_avro::Codec;
use apache_avro::reader::datum::GenericDatumReader;
use fastrand::Rng;

use super::*;
use crate::base::value::MemberSpan;
use crate::format::avro::wire::{AvroCursor, Size};
use crate::format::schema::SchemaReference;

fn folder() -> PathBuf {
    Path::new(&std::env::var_os("ONCEFLOW_TEST_DATA").expect("set ONCEFLOW_TEST_DATA")).join("avro")
}

fn files(folder: &Path, endings: &[&str]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let wanted = |path: &PathBuf| endings.iter().any(|ending| path.to_string_lossy().ends_with(ending));
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path, endings) } else { Vec::from_iter(Some(path).filter(wanted)) })
        .collect()
}

/// Sets each field in turn to its value in a random datum, and checks that nothing else moves.
fn round_trip_with_edits(of: &Arc<AvroSchema>, datum: &[u8], rng: &mut Rng) {
    let (decoder, arena, donor) = (AvroDecoder::new(of, None).unwrap(), Bump::new(), random::datum(rng, of));
    let value = decoder.decode(datum, &arena).unwrap();
    assert_eq!(encode(of, value).unwrap(), datum);
    let afresh = encode(of, rebuilt(&arena, value)).unwrap();
    assert_eq!(as_json(decoder.decode(&afresh, &arena).unwrap()), as_json(value));
    let (Value::Map(map), Value::Map(donor)) = (value, decoder.decode(&donor, &arena).unwrap()) else { return };
    for (entry, new) in map.entries().iter().zip(donor.entries()) {
        let (Value::String(name), MemberSpan::Kept { start, end }) = (entry.key, entry.member) else {
            panic!("no span")
        };
        let edited = set(&arena, value, name, rebuilt(&arena, new.value));
        let written = encode(of, edited).unwrap();
        assert!(written.starts_with(&datum[..start as usize]) && written.ends_with(&datum[end as usize..]), "{name}");
        assert_eq!(as_json(decoder.decode(&written, &arena).unwrap()), as_json(edited), "{name}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "set ONCEFLOW_TEST_DATA")]
fn every_schema_round_trips_with_a_field_edited() {
    let (mut waiting, mut rng) = (files(&folder(), &[".avsc", "schema.json"]), Rng::with_seed(1));
    assert!(waiting.len() >= 39);
    let mut parsed: Vec<SchemaReference> = Vec::new();
    // Some name types from other files, which an earlier round has parsed.
    for _ in 0..4 {
        waiting.retain(|path| {
            let text = std::fs::read_to_string(path).unwrap();
            let Ok(of) = AvroSchema::parse(&text, &[]).or_else(|_| AvroSchema::parse(&text, &parsed)).map(Arc::new)
            else {
                return true;
            };
            println!("{}", path.display());
            for _ in 0..10 {
                round_trip_with_edits(&of, &random::datum(&mut rng, &of), &mut rng);
            }
            if path.starts_with(folder().join("radar")) {
                parsed.push(SchemaReference { name: of.record_name().unwrap().into(), text });
            }
            false
        });
    }
    assert_eq!(waiting, Vec::<PathBuf>::new());
}

#[test]
#[cfg_attr(not(test_data), ignore = "set ONCEFLOW_TEST_DATA")]
fn every_datum_agrees_with_the_library_and_round_trips_with_a_field_edited() {
    oracle::set_limits();
    let (paths, mut rng) = (files(&folder(), &[".avro"]), Rng::with_seed(1));
    assert!(paths.len() >= 16);
    for path in paths {
        println!("{}", path.display());
        let (text, count, data) = unpack(&std::fs::read(path).unwrap());
        let (ours, theirs) = (schema(&text), apache_avro::Schema::parse_str(&text).unwrap());
        let (decoder, reader) =
            (AvroDecoder::new(&ours, None).unwrap(), GenericDatumReader::builder(&theirs).build().unwrap());
        let mut cursor = AvroCursor { rest: &data };
        for _ in 0..count {
            let before = cursor;
            let expected = reader.read_value(&mut cursor.rest).unwrap();
            assert!(oracle::agree(decoder.decode(cursor.since(before), &Bump::new()).unwrap(), &expected));
            round_trip_with_edits(&ours, cursor.since(before), &mut rng);
        }
        assert!(count > 0 && cursor.rest.is_empty());
    }
    let single = folder().join("apache/data/messageV1");
    let of = schema(&std::fs::read_to_string(single.join("test_schema.avsc")).unwrap());
    // A marker and a fingerprint come before the datum.
    round_trip_with_edits(&of, &std::fs::read(single.join("test_message.bin")).unwrap()[10..], &mut rng);
}

/// A container file's schema, its number of datums, and their bytes as they were written.
fn unpack(file: &[u8]) -> (String, i64, Vec<u8>) {
    let (mut cursor, mut header) = (AvroCursor { rest: &file[4..] }, HashMap::new());
    while let count @ 1.. = cursor.block().unwrap().count {
        header.extend((0..count).map(|_| (cursor.string().unwrap(), cursor.string().unwrap())));
    }
    let codec: Codec = header.get("avro.codec").unwrap_or(&"null").parse().unwrap();
    let (mut count, mut data) = (0, Vec::new());
    while cursor.array::<16>().is_ok() && !cursor.rest.is_empty() {
        count += cursor.long().unwrap();
        let mut block = cursor.bytes(Size::Prefixed).unwrap().to_vec();
        codec.decompress(&mut block).unwrap();
        data.extend(block);
    }
    (header["avro.schema"].into(), count, data)
}
