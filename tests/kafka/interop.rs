//! Records that Confluent's Python client writes pass through a stage, and it reads them back.

use serde_json::{Value, json};

use crate::support::{Kafka, Project, Registry, python, unique};

const FORMATS: [&str; 4] = ["json", "avro", "protobuf", "json_schema"];

#[test]
fn avro_keeps_logical_types_unions_and_references() {
    let schema = json!({"format": "avro", "schema": "shipment.avsc", "references": {"postal.Address": "postal.avsc"}});
    let shipment = |price: &str, sent_at: &str, city: &str| {
        json!({
            "id": {"$uuid": "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"},
            "price": {"$decimal": price},
            "sent_at": {"$timestamp": sent_at},
            "seen_at": {"$timestamp": "1969-12-31T23:59:59.250000+00:00"},
            "due": {"$date": "2026-02-28"},
            "cutoff": {"$time": "17:30:00.125000"},
            "state": "SENT",
            "seal": {"$hex": "00ff"},
            "label": {"$hex": "c328"},
            "weights": {"gross": 1.5, "net": 0.1},
            "destination": {"city": city, "zip": null},
            "stops": [null, i64::MIN, "dépôt", {"city": "Turku", "zip": "20100"}],
        })
    };
    let edits = json!({
        "price": "value.price + decimal('0.05')",
        "sent_at": "value.sent_at + duration('1h')",
        "destination.city": "value.destination.city.upperAscii()",
    });
    // The price has more digits than a double or a long holds.
    let sent = shipment("12345678901234567890.95", "2026-03-01T23:30:07.000007+00:00", "Lyon");
    let edited = shipment("12345678901234567891.00", "2026-03-02T00:30:07.000007+00:00", "LYON");
    assert_eq!(through_a_stage(&schema, &edits, &sent), edited);
}

#[test]
fn protobuf_keeps_message_indexes_imports_and_well_known_types() {
    let schema = json!({"format": "protobuf", "schema": "shipment.proto", "message": "interop.Shipment"});
    let shipment = |price_cents: &str, sent_at: &str, city: &str| {
        json!({
            "price_cents": price_cents,
            "sent_at": sent_at,
            "state": "SENT",
            "label": "wyg=",
            "weights": {"gross": 1.5, "net": 0.1},
            "destination": {"city": city, "zip": ""},
            "floors": [-1, 0, 300],
            "voucher": {"code": "été"},
        })
    };
    let edits = json!({
        "price_cents": "value.price_cents + 2",
        "sent_at": "value.sent_at + duration('1h')",
        "destination.city": "value.destination.city.upperAscii()",
    });
    let sent = shipment("9007199254740993", "2026-03-01T23:30:07.000000007Z", "Lyon");
    let edited = shipment("9007199254740995", "2026-03-02T00:30:07.000000007Z", "LYON");
    assert_eq!(through_a_stage(&schema, &edits, &sent), edited);
}

#[test]
fn json_schema_keeps_references() {
    let references = json!({"postal.schema.json": "postal.schema.json"});
    let schema = json!({"format": "json_schema", "schema": "shipment.schema.json", "references": references});
    let shipment = |price_cents: i64, city: &str| {
        json!({
            "price_cents": price_cents,
            "state": "SENT",
            "destination": {"city": city, "zip": null},
            "stops": [0.1, {"city": "Åbo"}],
        })
    };
    let edits =
        json!({"price_cents": "value.price_cents + 2", "destination.city": "value.destination.city.upperAscii()"});
    let edited = through_a_stage(&schema, &edits, &shipment(9_007_199_254_740_993, "Lyon"));
    assert_eq!(edited, shipment(9_007_199_254_740_995, "LYON"));
}

#[test]
fn every_format_converts_to_every_other() {
    let parcels = |topic: &str, format: &str| {
        let schema = parcel_schema(format);
        json!({"topic": topic, "key": schema, "value": schema, "records": [[parcel(1), parcel(2)]]})
    };
    let (mut sources, mut targets, mut stages) = (Vec::new(), Vec::new(), json!({}));
    let mut registered_by_python = Vec::new();
    for from in FORMATS {
        let source = Kafka::shared().topic(from, 1);
        sources.push(parcels(&source, from));
        for to in FORMATS.into_iter().filter(|to| *to != from) {
            let target = Kafka::shared().topic(&format!("{from}-to-{to}"), 1);
            let mut stage = json!({
                "from": {"topic": source, "format": from, "key_format": from},
                "steps": [{"set": {"number": "value.number + 1"}}],
                "to": {"topic": target, "format": to, "key_format": to},
            });
            let mut described = parcels(&target, to);
            // Each format is written both by a file that onceflow registers and by its subject's latest schema.
            if from == "json" {
                let file = python::schema_file(parcel_schema(to)["schema"].as_str().unwrap());
                (stage["to"]["schema"], stage["to"]["key_schema"]) = (json!(file), json!(file));
                stage["to"]["register"] = json!(true);
                for part in ["key", "value"] {
                    described[part]["registered_as_text"] = json!(true);
                }
            } else {
                registered_by_python.push(described.clone());
            }
            stages[format!("{from}-to-{to}")] = stage;
            targets.push(described);
        }
    }
    python::client("write", &sources);
    python::client("register", &registered_by_python);
    drain(&stages, &sources);

    assert_eq!(targets.len(), 12);
    for (target, records) in targets.iter().zip(read_back(&targets)) {
        assert_eq!(records, json!([[parcel(1), parcel(3)]]), "in {}", target["topic"]);
    }
}

/// Sends `value` through a `set` of `edits`, and returns what Python then reads.
/// The key is a parcel in the same format, which the stage replaces with the next.
fn through_a_stage(schema: &Value, edits: &Value, value: &Value) -> Value {
    let format = schema["format"].as_str().unwrap();
    let [source, target] = ["shipments", "edited"].map(|prefix| {
        let topic = Kafka::shared().topic(prefix, 1);
        [json!({"topic": topic, "key": parcel_schema(format), "value": schema, "records": [[parcel(1), value]]})]
    });
    let next_parcel = "{'shop_name': key.shop_name, 'number': key.number + 1, 'weight': key.weight, \
                       'fragile': key.fragile, 'size': key.size, 'tags': key.tags, 'sender': key.sender}";
    let stage = json!({
        "from": {"topic": source[0]["topic"], "format": format, "key_format": format},
        "steps": [{"set": edits}, {"key": next_parcel}],
        "to": {"topic": target[0]["topic"], "register": true},
    });
    python::client("write", &source);
    drain(&json!({"edit": stage}), &source);

    let [[[key, value]]]: [[[Value; 2]; 1]; 1] = serde_json::from_value(read_back(&target).into()).unwrap();
    assert_eq!(key, parcel(2));
    value
}

/// No field has its Protobuf default, so it reads the same in every format.
fn parcel(number: i32) -> Value {
    json!({
        "shop_name": "Zoë's",
        "number": number,
        "weight": 0.1,
        "fragile": true,
        "size": "LARGE",
        "tags": ["gift", ""],
        "sender": {"city": "Bremen"},
    })
}

fn parcel_schema(format: &str) -> Value {
    match format {
        "avro" => json!({"format": format, "schema": "parcel.avsc"}),
        "protobuf" => json!({"format": format, "schema": "parcel.proto", "message": "interop.Parcel"}),
        "json_schema" => json!({"format": format, "schema": "parcel.schema.json"}),
        _ => json!({"format": format}),
    }
}

/// Runs the stages to the end of their sources, and asserts that they left no dead letter.
#[track_caller]
fn drain(stages: &Value, sources: &[Value]) {
    let kafka = Kafka::shared();
    let topology = json!({
        "name": unique("interop"),
        "kafka": {"brokers": kafka.brokers},
        "schema_registry": {"url": Registry::shared().url},
        "stages": stages,
    });
    Project::new(kafka, &format!("{topology:#}")).run("run topology.yaml --drain --create-topics").succeeded();
    for source in sources {
        assert_eq!(kafka.read_all(&format!("{}.DLT", source["topic"].as_str().unwrap())), []);
    }
}

/// Every record of each topic, as a key and a value.
#[track_caller]
fn read_back(topics: &[Value]) -> Vec<Value> {
    let mut topics = topics.to_vec();
    for topic in &mut topics {
        topic["count"] = json!(Kafka::shared().read_all(topic["topic"].as_str().unwrap()).len());
    }
    python::client("read", &topics)
}
