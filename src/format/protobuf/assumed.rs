//! Imports that Confluent's clients leave out of a schema's references, taking them as known.

/// Each file's package and definitions.
fn definitions(name: &str) -> Option<(&'static str, &'static str)> {
    let google = |definitions| ("google.type", definitions);
    Some(match name {
        "confluent/meta.proto" => (
            "confluent",
            r#"import "google/protobuf/descriptor.proto";
            message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
            extend google.protobuf.FileOptions { Meta file_meta = 1088; }
            extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
            extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
            extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
        ),
        "confluent/type/decimal.proto" | "confluent/types/decimal.proto" => {
            ("confluent.type", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }")
        }
        "google/type/date.proto" => google("message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
        "google/type/decimal.proto" => google("message Decimal { string value = 1; }"),
        "google/type/latlng.proto" => google("message LatLng { double latitude = 1; double longitude = 2; }"),
        "google/type/money.proto" => {
            google("message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }")
        }
        "google/type/timeofday.proto" => {
            google("message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }")
        }
        _ => return None,
    })
}

pub fn source(name: &str) -> Option<String> {
    definitions(name).map(|(package, definitions)| format!("syntax = \"proto3\"; package {package}; {definitions}"))
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use crate::format::json;
    use crate::format::protobuf::Schema;

    #[test]
    fn a_registered_schema_may_import_them_without_a_reference() {
        let google = ["date", "decimal", "latlng", "money", "timeofday"]
            .map(|name| format!("import \"google/type/{name}.proto\";"));
        let text = format!(
            r#"syntax = "proto3"; {} import "confluent/meta.proto"; import "confluent/type/decimal.proto";
            message Paid {{
              google.type.Money total = 1;
              confluent.type.Decimal rate = 2 [(confluent.field_meta) = {{ params: [{{ key: "scale", value: "2" }}] }}];
            }}"#,
            google.concat()
        );
        let (schema, arena, mut out) = (Schema::parse(&text, &[]).unwrap(), Bump::new(), Vec::new());
        json::encode(schema.decode(&[0], b"\x0a\x07\x0a\x03EUR\x10\x04", &arena).unwrap(), &mut out).unwrap();
        assert!(out.starts_with(br#"{"total":{"currency_code":"EUR","units":4,"nanos":0}"#));
    }
}
