use bumpalo::Bump;
use fastrand::Rng;
use serde_json::Value as Json;

use super::{ProjectingDecoder, decode, encode};
use crate::base::limits;
use crate::base::value::{Entry, Projection, Value};

/// Forgets where each part came from, so that the encoder must spell it anew.
fn rebuilt<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::List(list) => {
            Value::list(arena, arena.alloc_slice_fill_iter(list.items.iter().map(|item| rebuilt(*item, arena))))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| Entry::new(entry.key, rebuilt(entry.value, arena)));
            Value::map(arena, arena.alloc_slice_fill_iter(entries))
        }
        scalar => scalar,
    }
}

fn text(value: Value<'_>) -> String {
    let mut out = Vec::new();
    encode(value, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn random_document(random: &mut Rng, depth: u32) -> String {
    const SCALARS: [&str; 16] = [
        "null",
        "true",
        "false",
        "0",
        "-0",
        "-17",
        "4.50",
        "1E+2",
        "-0.0e-7",
        "999999999999999999",
        "9223372036854775807",
        "-9223372036854775808",
        "-9223372036854775809",
        "18446744073709551615",
        "123456789012345678901234567890",
        "\"\"",
    ];
    const PIECES: [&str; 10] =
        ["a", "b", "sixteen letters!", "é", "😀", "\\n", "\\\"", "\\\\", "\\u0061", "\\ud83d\\ude00"];
    let space = |random: &mut Rng| random.choice(["", "", "", " ", "\r\n\t"]).unwrap();
    let string = |random: &mut Rng| {
        format!("\"{}\"", String::from_iter((0..random.u8(..4)).map(|_| random.choice(PIECES).unwrap())))
    };
    let count = if depth == 3 && random.u8(..10) == 0 { 60 } else { random.u8(..5) };
    let body = match random.u8(..if depth == 0 { 2 } else { 5 }) {
        0 => random.choice(SCALARS).unwrap().to_owned(),
        1 => string(random),
        2 => format!("[{}]", Vec::from_iter((0..count).map(|_| random_document(random, depth - 1))).join(",")),
        _ => {
            let members = (0..count)
                .map(|_| format!("{}{}:{}", string(random), space(random), random_document(random, depth - 1)));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
    };
    format!("{}{body}{}", space(random), space(random))
}

#[test]
fn agrees_with_serde_json_on_whole_and_damaged_documents() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let mut random = Rng::with_seed(seed);
        let mut bytes = random_document(&mut random, 3).into_bytes();
        let at = random.usize(..bytes.len());
        match random.u8(..5) {
            0 => bytes.truncate(at),
            1 => _ = bytes.remove(at),
            2 => bytes[at] = *random.choice(b"\0\x1f\xff\"\\,:{}[]-+.0eu ").unwrap(),
            _ => {}
        }
        let arena = Bump::new();
        match (decode(&bytes, &arena), serde_json::from_slice::<Json>(&bytes)) {
            (Ok(value), Ok(expected)) => {
                let again: Json = serde_json::from_str(&text(rebuilt(value, &arena))).unwrap();
                assert_eq!(again.to_string(), expected.to_string(), "seed {seed}");
                if let Some(rewritten) = super::rewritten(&value, &bytes) {
                    assert_eq!(serde_json::from_slice::<Json>(rewritten).unwrap().to_string(), expected.to_string());
                    assert!(rewritten.len() < bytes.trim_ascii().len(), "seed {seed}");
                } else if matches!(value, Value::List(_) | Value::Map(_)) {
                    assert_eq!(text(value).as_bytes(), bytes.trim_ascii(), "seed {seed}");
                }
                accepted += 1;
            }
            // We keep a number's digits, and so take one that no double holds.
            (Ok(_), Err(error)) => {
                let is_half_a_pair = error.to_string().contains("hex escape");
                assert!(is_half_a_pair || error.to_string().starts_with("number out of range"), "seed {seed}: {error}")
            }
            (Err(error), Ok(_)) => panic!("seed {seed}: {error}"),
            (Err(_), Err(_)) => refused += 1,
        }
    }
    assert!(accepted > 5000 && refused > 5000, "{accepted} accepted, {refused} refused");
}

#[test]
fn doubles_are_written_so_that_they_read_back() {
    let mut random = Rng::with_seed(1);
    for number in
        std::iter::repeat_with(|| f64::from_bits(random.u64(..))).filter(|number| number.is_finite()).take(2000)
    {
        assert_eq!(serde_json::from_str::<f64>(&text(Value::Double(number))).unwrap(), number);
    }
    assert!(encode(Value::Double(f64::NAN), &mut Vec::new()).is_err());
}

#[test]
fn each_limit_admits_its_figure_and_refuses_one_more() {
    let refusal = |document: String| decode(document.as_bytes(), &Bump::new()).err().map(|error| error.to_string());
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let wide = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let long = |bytes: usize| format!("1{}", " ".repeat(bytes - 1));
    let cases: [(&dyn Fn(usize) -> String, _, _); 3] = [
        (&nested, limits::NESTING, "128 levels"),
        (&wide, limits::ELEMENTS, "1000000 elements"),
        (&long, limits::VALUE_BYTES, "32 MiB"),
    ];
    for (document, limit, words) in cases {
        assert_eq!(refusal(document(limit)), None);
        assert!(refusal(document(limit + 1)).unwrap().contains(words));
    }
}

#[test]
fn errors_give_the_place_and_none_of_the_contents() {
    let refusal = |document: &str| decode(document.as_bytes(), &Bump::new()).unwrap_err().to_string();
    assert_eq!(refusal(r#"{"card":secret}"#), "not JSON: expected a value at byte 8");
    assert_eq!(refusal(r#"{"card":"sec"#), "not JSON: it is cut short at byte 12");
    assert_eq!(refusal(""), "not JSON: it is empty");
}

#[test]
fn a_byte_order_mark_is_passed_over() {
    assert_eq!(text(decode("\u{feff}[1]".as_bytes(), &Bump::new()).unwrap()), "[1]");
}

/// The documents of one family have their names and types in common, but for an odd one here and there.
fn relative(family: u64, random: &mut Rng, depth: u32) -> String {
    let mut traits = Rng::with_seed(family);
    let space = |random: &mut Rng| if random.u8(..30) == 0 { " \n" } else { ["", " "][(family % 2) as usize] };
    match traits.u8(if depth == 3 { 2 } else { 0 }..if depth == 0 { 1 } else { 5 }) {
        _ if random.u8(..60) == 0 => random_document(random, 1),
        0 | 1 => {
            random.choice(["1", "250", "\"\"", "\"é and sixteen letters\"", "\"\\n\"", "-0.5", "null"]).unwrap().into()
        }
        2 => {
            let of_items = traits.u64(..);
            format!(
                "[{}]",
                Vec::from_iter((0..random.u8(..11)).map(|_| relative(of_items, random, depth - 1))).join(",")
            )
        }
        _ => {
            let mut members = Vec::new();
            for name in NAMES {
                let (is_usual, of_value) = (traits.bool(), traits.u64(..));
                if is_usual != (random.u8(..20) == 0) {
                    let (value, after) = (relative(of_value, random, depth - 1), space(random));
                    members.push(format!("{}\"{name}\":{}{value}{after}", space(random), space(random)));
                }
            }
            match random.u8(..40) {
                0 => random.shuffle(&mut members),
                1 => members.extend(random.choice(members.clone())),
                _ => {}
            }
            format!("{{{}}}", members.join(","))
        }
    }
}

const NAMES: [&str; 7] =
    ["a", "", "ab", "é", "thirteen long", "fourteen, long", "a name of more than thirty-two bytes"];

fn random_projection(random: &mut Rng, depth: u32) -> Projection {
    let mut read = if depth == 0 || random.u8(..5) == 0 { Projection::WHOLE } else { Projection::default() };
    for name in NAMES.into_iter().filter(|_| depth > 0) {
        if random.bool() {
            *read.read_field(name) = random_projection(random, depth - 1);
        }
    }
    if depth > 0 && random.u8(..3) == 0 {
        *read.read_items() = random_projection(random, depth - 1);
    }
    read
}

/// All that can be told of the parts that are read, with their texts and their places in those.
fn seen(value: Value<'_>, read: &Projection) -> String {
    match value {
        Value::List(list) => {
            let items = read.of_items().map(|read| Vec::from_iter(list.items.iter().map(|item| seen(*item, read))));
            format!("{:?}[{}]", list.origin, items.unwrap_or_default().join(","))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().filter_map(|Entry { key, value, member }| {
                let Value::String(name) = key else { panic!("a name is a string") };
                Some(format!("{name}{member:?}{}", seen(*value, read.of_field(name)?)))
            });
            format!("{:?}{{{}}}", map.origin, Vec::from_iter(entries).join(","))
        }
        scalar => format!("{scalar:?}"),
    }
}

#[test]
fn a_projecting_decoder_gives_what_is_read_and_refuses_what_any_decoder_does() {
    let (mut recognised, mut refused) = (0, 0);
    for family in 0..150 {
        let mut random = Rng::with_seed(family);
        let read = random_projection(&mut random, 3);
        let mut decoder = ProjectingDecoder::new(read.clone());
        for _ in 0..60 {
            let mut bytes = relative(family, &mut random, 3).into_bytes();
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(at),
                1 => _ = bytes.remove(at),
                2 => bytes[at] = *random.choice(b"\0\x1f\xff\"\\,:{}[]-+.0eu ").unwrap(),
                3 => bytes.insert(at + 1, *random.choice(b"\"\\,:{}[]0 ").unwrap()),
                _ => {}
            }
            let arena = Bump::new();
            recognised += usize::from(decoder.recognise(&bytes, &arena).is_some());
            let [ours, expected] = [decoder.decode(&bytes, &arena), decode(&bytes, &arena)]
                .map(|value| value.map(|value| seen(value, &read)).map_err(|error| error.to_string()));
            assert_eq!(ours, expected, "family {family}: {}", bytes.escape_ascii());
            refused += usize::from(ours.is_err());
        }
    }
    assert!(recognised > 2000 && refused > 2000, "{recognised} recognised, {refused} refused");
}

#[test]
fn a_map_with_keys_of_any_kind_leaves_the_rest_of_its_documents_known() {
    let (arena, mut read) = (Bump::new(), Projection::default());
    read.read_field("id");
    let mut decoder = ProjectingDecoder::new(read);
    let documents = Vec::from_iter((0..300).map(|n| format!(r#"{{"id":{n},"labels":{{"k{n}":1}},"note":"unread"}}"#)));
    documents[..299].iter().for_each(|document| _ = decoder.decode(document.as_bytes(), &arena).unwrap());
    let Some(Value::Map(last)) = decoder.recognise(documents[299].as_bytes(), &arena) else { panic!("it is unknown") };
    assert!(matches!(last.entries(), [Entry { value: Value::Int(299), .. }]));
    let repeated = decoder.decode(br#"{"id":1,"labels":{"k":1,"k":2}}"#, &arena).unwrap();
    assert_eq!(text(repeated), r#"{"id":1,"labels":{"k":2}}"#);
}

#[test]
fn a_projecting_decoder_keeps_the_limit_on_nesting() {
    let (arena, mut decoder) = (Bump::new(), ProjectingDecoder::new(Projection::default()));
    let documents = [0, 1].map(|more| "[".repeat(limits::NESTING + more) + &"]".repeat(limits::NESTING + more));
    assert_eq!(documents.each_ref().map(|it| decoder.decode(it.as_bytes(), &arena).is_ok()), [true, false]);
}
