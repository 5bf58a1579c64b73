//! A scripted result of a `postgres` step.

use bumpalo::Bump;

use super::{Data, keys};
use crate::base::value::Value;
use crate::format::json;
use crate::plan::read::keys::FLAGS;
use crate::plan::read::yaml::Node;
use crate::plan::read::{Fields, YamlReader};
use crate::steps::postgres::Postgres;
use crate::steps::postgres::{PostgresError, Work};
use crate::stored::sql_datum::Datum;
use crate::stored::sql_results::{AffectedRows, StatementResults};

#[derive(Clone)]
pub struct SqlResult {
    /// These stand for the step's last statements. One that says nothing has gone as expected.
    statements: Vec<Option<AffectedRows>>,
    is_ok: bool,
    sqlstate: Option<String>,
}

impl SqlResult {
    pub const KEYS: [&str; 5] = ["rows", "count", "statements", "ok", "sqlstate"];

    pub fn read(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> SqlResult {
        let each = fields.get("statements").map_or(&[][..], |node| reader.one_or_more(node)).iter();
        let mut statements =
            Vec::from_iter(each.map(|node| reader.section(node, &keys::ROWS).and_then(|it| rows(reader, &it))));
        statements.extend(rows(reader, fields).map(Some));
        let sqlstate = fields.get("sqlstate").and_then(|node| {
            reader.parsed(node, "a SQLSTATE", "write its five characters, such as 23505", |text| {
                (text.len() == 5 && text.is_ascii()).then(|| text.to_ascii_uppercase())
            })
        });
        let is_ok = fields.get("ok").and_then(|node| reader.choice(node, &FLAGS)).unwrap_or(true);
        SqlResult { statements, is_ok, sqlstate }
    }

    /// Encodes the outcome as the database's client would report it.
    pub fn of(&self, step: &Postgres, work: &Work) -> Result<String, PostgresError> {
        if let Some(state) = &self.sqlstate {
            return Err(PostgresError::of_state(state));
        }
        let mut outcome = StatementResults::empty(step.statements.len());
        for (at, statement) in step.statements.iter().enumerate() {
            let executions = work.executions.iter().filter(|execution| execution.statement == at).count() as u64;
            let (least, most) = statement.expect_rows.clone().map_or((0, u64::MAX), |range| range.into_inner());
            let scripted_at = (at + self.statements.len()).checked_sub(step.statements.len());
            let scripted = scripted_at.and_then(|at| self.statements[at].clone());
            let rows = scripted.unwrap_or(AffectedRows { count: least * executions, ..AffectedRows::default() });
            let is_met = (least * executions..=most.saturating_mul(executions.max(1))).contains(&rows.count);
            if !is_met || !self.is_ok && statement.expect_rows.is_some() {
                return step.unmet(at, if is_met { 0 } else { rows.count }).map(|unmet| unmet.encode());
            }
            outcome.statements[at] = rows;
        }
        Ok(outcome.encode())
    }
}

fn rows(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> Option<AffectedRows> {
    let count = fields.get("count").and_then(|node| reader.number(node, 0..=u64::from(u32::MAX)));
    let Some(node) = fields.get("rows") else {
        return count.map(|count| AffectedRows { count, ..AffectedRows::default() });
    };
    let listed = listed(reader, node)
        .or_else(|| reader.refuse(node, "expected a list of rows", "write each as `- column: value`"))?;
    Some(AffectedRows { count: count.unwrap_or(listed.rows.len() as u64), ..listed })
}

fn listed(reader: &mut YamlReader<'_>, node: &Node) -> Option<AffectedRows> {
    let (text, arena, mut found) = (Data::read(reader, node).to_string(), Bump::new(), AffectedRows::default());
    let Value::List(list) = json::decode(text.as_bytes(), &arena).ok()? else { return None };
    for row in list.items {
        let Value::Map(row) = row else { return None };
        if found.rows.is_empty() {
            let name = |key| if let Value::String(name) = key { Some(name.to_owned()) } else { None };
            found.columns = row.entries().iter().filter_map(|entry| name(entry.key)).collect();
        }
        let data = found.columns.iter().map(|name| Datum::of(row.field(name).unwrap_or(Value::Null)).ok());
        found.rows.push(data.collect::<Option<_>>()?);
    }
    Some(found)
}
