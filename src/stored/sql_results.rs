//! What a step's transaction has come to. It is stored in the mark; `docs/reference/storage.md` describes the form.

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::sql_datum::Datum;
use crate::base::value::{Entry, Value};
use crate::format::FormatError;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StatementResults {
    pub version: u32,
    /// The statement whose `expect_rows` did not hold.
    pub unmet: Option<usize>,
    pub statements: Vec<AffectedRows>,
}

/// Of all of one statement's executions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AffectedRows {
    pub count: u64,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Datum>>,
}

impl StatementResults {
    pub const RESULT_FIELDS: [&str; 5] = ["ok", "unmet", "count", "rows", "statements"];

    pub fn empty(statements: usize) -> StatementResults {
        StatementResults { version: FORMAT_VERSION, unmet: None, statements: vec![AffectedRows::default(); statements] }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("an outcome is plain data")
    }

    pub fn decode(text: &[u8]) -> Result<StatementResults, FormatError> {
        let outcome = serde_json::from_slice(text).ok().filter(|it: &StatementResults| it.version <= FORMAT_VERSION);
        outcome.ok_or_else(|| FormatError::new("its mark holds a result that this onceflow cannot read"))
    }

    /// With [`StatementResults::RESULT_FIELDS`].
    pub fn value<'a>(&self, arena: &'a Bump) -> Result<Value<'a>, FormatError> {
        let mut last = [Value::Int(0), Value::list(arena, &[])];
        let statements = arena.alloc_slice_try_fill_iter(self.statements.iter().map(|rows| {
            last = [Value::Int(rows.count as i64), rows.value(arena)?];
            Ok::<_, FormatError>(Value::fields(arena, ["count", "rows"], last))
        }))?;
        let (ok, unmet) = (self.unmet.is_none(), self.unmet.map_or(Value::Null, |at| Value::Int(at as i64)));
        let values = [Value::Bool(ok), unmet, last[0], last[1], Value::list(arena, statements)];
        Ok(Value::fields(arena, StatementResults::RESULT_FIELDS, values))
    }
}

impl AffectedRows {
    fn value<'a>(&self, arena: &'a Bump) -> Result<Value<'a>, FormatError> {
        let names = Vec::from_iter(self.columns.iter().map(|name| &*arena.alloc_str(name)));
        let rows = self.rows.iter().map(|row| {
            let entries =
                names.iter().zip(row).map(|(name, datum)| datum.value(arena).map(|it| Entry::field(name, it)));
            arena.alloc_slice_try_fill_iter(entries).map(|entries| Value::map(arena, entries))
        });
        Ok(Value::list(arena, arena.alloc_slice_try_fill_iter(rows)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::json;

    #[test]
    fn version_1_reads_and_writes_as_its_golden_file() {
        let golden = include_str!("../../tests/golden/processed-event-v1.json").trim();
        let (outcome, arena, mut shown) =
            (StatementResults::decode(golden.as_bytes()).unwrap(), Bump::new(), Vec::new());
        assert_eq!(outcome.encode(), golden);
        let Value::Map(result) = outcome.value(&arena).unwrap() else { panic!("a result is a map") };
        json::encode(result.field("rows").unwrap(), &mut shown).unwrap();
        let row = r#"[{"a":null,"b":true,"c":7,"d":0.5,"e":4.50,"f":"x","g":"AP8=","h":"2026-03-01T10:00:00Z","i":{"n":1},"j":[1]}]"#;
        assert_eq!(String::from_utf8(shown).unwrap(), row);
        assert!(StatementResults::decode(golden.replace(":1,", ":2,").as_bytes()).is_err());
    }

    #[test]
    fn an_unmet_result_of_version_1_reads_and_writes_as_its_golden_file() {
        let golden = include_str!("../../tests/golden/processed-event-unmet-v1.json").trim();
        let outcome =
            StatementResults { version: FORMAT_VERSION, unmet: Some(0), statements: vec![AffectedRows::default()] };
        assert_eq!(outcome.encode(), golden);
        assert_eq!(StatementResults::decode(golden.as_bytes()).unwrap(), outcome);
    }
}
