use serde_json::{Value as Json, json};

use super::*;
use crate::base::value::{Entry, Map, Origin, Timestamp, Typed};

fn schema(schema: Json) -> JsonSchema {
    JsonSchema::parse(&schema.to_string(), &[]).unwrap()
}

fn reference(name: &str, schema: Json) -> SchemaReference {
    SchemaReference { name: name.into(), text: schema.to_string() }
}

/// The error, or nothing.
fn fault(schema: &JsonSchema, text: &str) -> String {
    schema.decode(text.as_bytes(), &Bump::new()).err().map(|error| error.to_string()).unwrap_or_default()
}

fn rewrite(schema: &JsonSchema, text: &str, unknown: UnknownFields) -> Result<String, String> {
    let (arena, mut out) = (Bump::new(), b"prefix".to_vec());
    schema.encode(json::decode(text.as_bytes(), &arena).unwrap(), unknown, &mut out).map_err(|e| e.to_string())?;
    Ok(String::from_utf8(out).unwrap().strip_prefix("prefix").unwrap().to_owned())
}

fn order() -> Json {
    json!({
        "title": "Order", "type": "object", "additionalProperties": false, "required": ["id"],
        "properties": {
            "id": {"type": "string", "pattern": "^o-\\d+$", "maxLength": 8},
            "price": {"type": "number", "multipleOf": 0.01, "minimum": 0},
            "status": {"enum": ["NEW", "PAID", 7, [1]]},
            "at": {"type": "string", "format": "date-time"},
            "items": {"type": "array", "items": {"$ref": "#/definitions/item"}, "uniqueItems": true},
            "gift": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/item"}]},
            "tags": {"type": "object", "additionalProperties": {"type": "integer"}},
            "parent": {"$ref": "#"}
        },
        "definitions": {
            "item": {"type": "object", "additionalProperties": false, "properties": {"qty": {"type": "integer"}}}
        }
    })
}

const ORDER: &str = r#"{"id":"o-1", "price": 4.50,"status":"NEW","items":[{"qty":1},{"qty":2.0}],"gift":{"qty":1e2},
    "tags":{"a":1},"parent":{"id":"o-2","gift":null,"status":[1.0]}}"#;

const TOO_MUCH: &str = "checking it against its schema takes more than the limit of";

#[test]
fn valid_text_passes_byte_for_byte() {
    fn shareable(_: &(impl Send + Sync + std::fmt::Debug)) {}
    let schema = schema(order());
    shareable(&schema);
    assert_eq!(schema.record_name(), Some("Order"));
    assert_eq!(fault(&schema, ORDER), "");
    assert_eq!(rewrite(&schema, ORDER, UnknownFields::Error).unwrap(), ORDER);
}

#[test]
fn errors_name_the_field_and_never_its_contents() {
    let schema = schema(order());
    for (fields, expected) in [
        (r#""id":"secret""#, r#"field id: it does not match the pattern "^o-\\d+$""#),
        (r#""id":"o-123456789""#, "field id: it breaks the schema's `maxLength: 8`"),
        (r#""price":-7"#, "field price: it must be at least 0"),
        (r#""status":"secret""#, "field status: it is none of the values in the schema's `enum`"),
        (r#""at":"secret""#, "field at: it is not in the format `date-time`"),
        (r#""items":[{},{"qty":"secret"}]"#, "field items[1].qty: it must be of type integer"),
        (r#""items":[{"qty":1},{"qty":1.0}]"#, "field items: its items must differ"),
        (r#""gift":{"qty":1.5}"#, "field gift.qty: it must be of type integer"),
        (r#""gift":"secret""#, "field gift: it matches nothing in `oneOf`"),
        (r#""tags":{"4111111111111111":null}"#, "field tags.*: it must be of type integer"),
        (r#""ada@example.com":1"#, "field *: the schema has no such field"),
        (r#""parent":{}"#, "field parent.id: it is required but not set"),
    ] {
        assert_eq!(fault(&schema, &format!(r#"{{"id":"o-1",{fields}}}"#)), expected);
    }
}

#[test]
fn numbers_are_checked_by_their_digits() {
    let long = "123456789012345678901234567890";
    let draft_4 = "http://json-schema.org/draft-04/schema#";
    let cases: [(Json, &[&str], &[&str]); 9] = [
        (
            json!({"multipleOf": 0.01}),
            &["4.50", "19.99", "0", "-0.0", "1e999", "1e99999999999999999999", long, "0.07"],
            &["0.001", "19.990000000000000001", "1e-999"],
        ),
        (json!({"multipleOf": 7}), &[long, "7e400"], &["123456789012345678901234567891", "1e400"]),
        (json!({"maximum": 100}), &["100.000", "-1e999", "\"x\""], &["100.00000000000000000001", "1e999", long]),
        (json!({"exclusiveMinimum": 0}), &["1e-999"], &["0", "-0", "-1e-999"]),
        (json!({"$schema": draft_4, "minimum": 1, "exclusiveMinimum": true}), &["1.5"], &["1"]),
        (json!({"type": "integer"}), &[long, "1e999", "1.0", "-0"], &["1.00000000000000000001", "1e-999"]),
        (json!({"items": {"type": ["integer", "null"]}}), &["[1e999]"], &["[1.00000000000000000001]"]),
        (json!({"const": 0.1}), &["0.10", "1e-1"], &["0.10000000000000000001"]),
        (json!({"uniqueItems": true}), &["[1e999,2e999,9007199254740993,9007199254740992.0]"], &["[1e999,10e998]"]),
    ];
    for (rules, valid, invalid) in cases {
        let schema = schema(rules.clone());
        valid.iter().for_each(|text| assert_eq!(fault(&schema, text), "", "{text} under {rules}"));
        invalid.iter().for_each(|text| assert_ne!(fault(&schema, text), "", "{text} under {rules}"));
    }
}

#[test]
fn drop_removes_only_what_closed_objects_do_not_allow() {
    let schema = schema(order());
    let text =
        r#"{"id":"o-1","x":1, "price": 4.50,"items":[{"qty":1}, {"a/~b":2}],"gift":{"y":1,"qty":3},"tags":{"z":1}}"#;
    assert_eq!(
        rewrite(&schema, text, UnknownFields::Drop).unwrap(),
        r#"{"id":"o-1", "price": 4.50,"items":[{"qty":1}, {}],"gift":{"qty":3},"tags":{"z":1}}"#
    );
    assert_eq!(
        rewrite(&schema, text, UnknownFields::Error).unwrap_err(),
        "field x: the schema has no such field; `unknown_fields: drop` leaves such fields out"
    );
    let wrong = rewrite(&schema, r#"{"id":"o-1","x":1,"price":-1}"#, UnknownFields::Drop);
    assert_eq!(wrong.unwrap_err(), "field price: it must be at least 0");
}

#[test]
fn drop_does_not_strip_a_faulty_value_until_another_alternative_fits() {
    let closed = |name: &str| json!({"additionalProperties": false, "properties": {name: {"type": "string"}}});
    let schema = schema(json!({"anyOf": [closed("iban"), closed("card")]}));
    assert_eq!(rewrite(&schema, r#"{"card":"1","x":1}"#, UnknownFields::Drop).unwrap(), r#"{"card":"1"}"#);
    assert!(rewrite(&schema, r#"{"card":1,"x":1}"#, UnknownFields::Drop).is_err());
}

#[test]
fn values_from_other_formats_are_checked_as_the_json_they_become() {
    let (schema, arena) = (schema(order()), Bump::new());
    let entries = [
        Entry::field("id", Value::String("o-1")),
        Entry::field("price", Value::Decimal("19.90")),
        Entry::field("at", Value::Timestamp(Timestamp::from_millis(0).unwrap())),
        Entry::field("absent", Value::Optional(None)),
    ];
    let typed = Typed { name: "Order", identity: Typed::NO_IDENTITY, bytes: &[], unknown: &[8, 1] };
    let value = Value::Map(arena.alloc(Map::new(&arena, &entries, Origin::Typed(&typed))));
    let mut out = Vec::new();
    schema.encode(value, UnknownFields::Drop, &mut out).unwrap();
    assert_eq!(out, br#"{"id":"o-1","price":19.90,"at":"1970-01-01T00:00:00Z"}"#);
    let error = schema.encode(value, UnknownFields::Error, &mut out).unwrap_err();
    assert!(error.to_string().starts_with("it has unknown fields"), "{error}");
}

#[test]
fn refs_reach_the_given_references_and_nothing_else() {
    let references = [
        reference("money.json", json!({"definitions": {"cents": {"type": "integer"}}})),
        reference(
            "parts/line.json",
            json!({"type": "object", "properties": {"cents": {"$ref": "money.json#/definitions/cents"}}}),
        ),
    ];
    for id in [json!({}), json!({"$id": "order.json"}), json!({"$id": "https://shop.invalid/s/order.json"})] {
        let mut root = json!({"type": "array", "items": {"$ref": "parts/line.json"}});
        root.as_object_mut().unwrap().extend(id.as_object().unwrap().clone());
        let schema = JsonSchema::parse(&root.to_string(), &references).unwrap();
        assert_eq!(fault(&schema, r#"[{"cents":1.5}]"#), "field [0].cents: it must be of type integer");
        assert_eq!(outline(&schema.shape()), "[{cents:scalar ..}]");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    for link in [format!("file://{}", file.path().display()), "other.json".into()] {
        let error = JsonSchema::parse(&json!({"$ref": link}).to_string(), &references).unwrap_err();
        assert!(error.0.contains("not among the schema's references"), "{error}");
    }
}

#[test]
fn external_refs_are_the_other_documents() {
    let root = json!({
        "properties": {"a": {"$ref": "a.json#/x"}, "enum": {"$ref": "urn:b"}, "c": {"$ref": "#/definitions/d"}},
        "allOf": [{"$ref": "a.json"}, {"$ref": "inner.json"}, {"$ref": "http://json-schema.org/draft-07/schema#"}],
        "definitions": {"d": {"$id": "inner.json", "default": {"$ref": "data.json"}}}
    });
    assert_eq!(JsonSchema::external_refs(&root.to_string()).unwrap(), ["a.json", "urn:b"]);
}

#[test]
fn the_draft_is_7_unless_named() {
    let mut rules = json!({"$ref": "#/definitions/any", "maximum": 1, "definitions": {"any": {}}});
    assert_eq!(fault(&schema(rules.clone()), "2"), "");
    rules["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    assert_eq!(fault(&schema(rules), "2"), "it must be at most 1");
}

#[test]
fn bad_schemas_are_refused() {
    for (text, expected) in [
        ("{\n,", "line 2 column 1"),
        (r#"{"properties":{"a":{"type":"text"}}}"#, "/properties/a/type"),
        (r#"{"multipleOf":0}"#, "multipleOf"),
        (r#"{"pattern":"("}"#, "pattern"),
        (r#"{"patternProperties":{"^(?!x)":{"type":"null"}}}"#, "patternProperties"),
        (r#"{"$schema":"urn:mine"}"#, "must name draft"),
    ] {
        let error = JsonSchema::parse(text, &[]).unwrap_err();
        assert!(error.0.contains(expected), "{error}");
    }
}

fn outline(shape: &Shape) -> String {
    match shape {
        Shape::Unknown | Shape::Json(_) => "?".into(),
        Shape::Scalar | Shape::Fractional | Shape::Enum(_) | Shape::Texts(_) => "scalar".into(),
        Shape::List(item) => format!("[{}]", outline(item)),
        Shape::Map(value) => format!("<{}>", outline(value)),
        Shape::Record(fields) => {
            let known = fields.known.iter();
            let known = known.map(|f| format!("{}{}:{}", f.name, if f.required { "!" } else { "" }, outline(&f.shape)));
            format!("{{{}}}", known.chain(fields.open.then(|| "..".into())).collect::<Vec<_>>().join(" "))
        }
    }
}

#[test]
fn the_shape_holds_only_what_is_certain() {
    assert_eq!(
        outline(&schema(order()).shape()),
        "{id!:scalar price:? status:? at:scalar items:[{qty:scalar}] gift:{qty:scalar} tags:<scalar> parent:?}"
    );
    let patterned = json!({"type": "object", "patternProperties": {"^x": {}}, "additionalProperties": false});
    assert_eq!(outline(&schema(patterned).shape()), "{..}");
    assert_eq!(outline(&schema(json!({"type": ["object", "string"]})).shape()), "?");
}

#[test]
fn patterns_cannot_backtrack_without_end() {
    let text = format!("\"{}!\"", "a".repeat(60));
    assert!(fault(&schema(json!({"pattern": "^(a+)+$"})), &text).contains("does not match"));
    assert!(fault(&schema(json!({"not": {"pattern": "^(a|a(?=a)|aa)+\\1$"}})), &text).starts_with(TOO_MUCH));
    let look_ahead = schema(json!({"pattern": "^(?!x)\\w+$"}));
    assert_eq!(fault(&look_ahead, "\"abc\""), "");
    assert!(fault(&look_ahead, "\"xbc\"").contains("does not match"));
}

#[test]
fn unique_items_is_linear_even_for_numbers_that_share_a_double() {
    let items: Vec<_> = (0..30_000).map(|at| format!("1{at:030}")).collect();
    assert_eq!(fault(&schema(json!({"uniqueItems": true})), &format!("[{}]", items.join(","))), "");
}

#[test]
fn nested_choices_end_within_the_budget_and_the_stack() {
    let nested = |inner: &str| format!("{}{inner}{}", "[".repeat(128), "]".repeat(128));
    let list = json!({"type": "array", "items": {"$ref": "#"}});
    let choices = schema(json!({"anyOf": [list, list, list, {"type": "integer"}]}));
    assert_eq!(fault(&choices, &nested("1")), "");
    assert_ne!(fault(&choices, &nested("null")), "");
    assert!(rewrite(&choices, &nested("null"), UnknownFields::Drop).is_err());

    let mut chain = json!({"$ref": "#/definitions/0", "definitions": {"200": list}});
    for at in 0..200 {
        let next = json!({"$ref": format!("#/definitions/{}", at + 1)});
        chain["definitions"][at.to_string()] = json!({"anyOf": [{"type": "null"}, next]});
    }
    assert!(fault(&schema(chain), &nested("null")).starts_with(TOO_MUCH));
}

#[test]
fn errors_under_a_long_key_cannot_fill_memory() {
    let schema = schema(json!({"anyOf": [{"additionalProperties": {"items": {"type": "null"}}}, {"type": "null"}]}));
    let text = format!(r#"{{"{}":[{}1]}}"#, "k".repeat(200_000), "1,".repeat(100_000));
    assert_eq!(fault(&schema, &text), "it does not match its schema, in too many ways to name one");
}

#[test]
fn a_budget_may_run_out_anywhere() {
    let (schema, arena) = (schema(order()), Bump::new());
    let value = json::decode(ORDER.as_bytes(), &arena).unwrap();
    let run =
        |units| budget::with_units(units, || schema.validator.iter_errors(JsonInstance::root(&value)).count()).ok();
    let verdicts: Vec<_> = (0..2_000).map(run).collect();
    assert!(verdicts.iter().all(|verdict| matches!(verdict, None | Some(0))));
    assert_eq!((verdicts[0], verdicts[1_999]), (None, Some(0)));
}

/// The validator on its own values is the oracle, wherever a double holds the numbers.
#[test]
fn mutated_records_get_the_same_verdict_as_from_the_plain_validator() {
    let seeds = std::env::var("ONCEFLOW_FUZZ_SEEDS").map_or(3_000, |seeds| seeds.parse().unwrap());
    let (schema, oracle) = (schema(order()), jsonschema::draft7::new(&order()).unwrap());
    let pieces =
        ["1", "0", "-", ".5", "e2", "e999", "null", "[", "]", "{}", "\"", ",", "\"x\":1,", "\"qty\":1", "\u{e9}"];
    let mut valid = 0;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = ORDER.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..bytes.len());
            let end = (at + random.usize(..3)).min(bytes.len());
            bytes.splice(at..end, random.choice(pieces).unwrap().bytes());
        }
        let arena = Bump::new();
        let accepted = schema.decode(&bytes, &arena).is_ok();
        valid += u64::from(accepted);
        let beyond_a_double = |text: &str| text.contains("e99") || text.contains("e-");
        if let Ok(plain) = serde_json::from_slice::<Json>(&bytes)
            && !beyond_a_double(&String::from_utf8_lossy(&bytes))
        {
            assert_eq!(accepted, oracle.is_valid(&plain), "seed {seed}");
        }
        let mut out = Vec::new();
        match json::decode(&bytes, &arena).and_then(|value| schema.encode(value, UnknownFields::Drop, &mut out)) {
            Ok(()) => assert!(schema.decode(&out, &arena).is_ok(), "seed {seed}"),
            Err(_) => assert!(!accepted, "seed {seed}"),
        }
    }
    assert!(valid > seeds / 100);
}
