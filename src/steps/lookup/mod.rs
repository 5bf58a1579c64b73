//! `lookup`, which reads a row of a table by its key.

#[cfg(test)]
mod tests;

use crate::steps::prelude::*;
use crate::store::table::Row;

pub static LOOKUP: StepKind =
    StepKind::new("lookup", KeyShape::Section(&KEYS), "Reads a row of a table by its key", read);

const ON_MISSING: [(&str, OnMissing); 3] =
    [("dead_letter", OnMissing::DeadLetter), ("null", OnMissing::Null), ("retry", OnMissing::Retry)];

static KEYS: Section = Section {
    name: "`lookup`",
    keys: &[
        required("table", KeyShape::Text, "One of `tables`"),
        optional("key", KeyShape::Template, "The row's key (the record's)"),
        optional("as_of", KeyShape::Expression, "Gives the row as it was at this time (the latest row)"),
        required("into", KeyShape::Text, "Names the row for later steps"),
        optional("missing", KeyShape::Choice(|| names(&ON_MISSING)), "If the table has no such row (dead_letter)"),
    ],
};

#[derive(Debug)]
pub struct Lookup {
    /// The table has this place in [`Stage::tables`].
    pub table: usize,
    /// Without it, the key is the record's.
    pub key: Option<Template>,
    pub as_of: Option<Program>,
    pub into: Slot,
    pub missing: OnMissing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMissing {
    DeadLetter,
    Null,
    Retry,
}

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(body, &KEYS)?;
    let table = fields.get("table").and_then(|node| {
        let table = reader.one_of(node, "tables", &reader.tables.clone())?;
        stage.table(reader, node, table)
    });
    let key = fields.get("key").map(|node| template(reader, &mut stage.scope, node));
    let as_of = fields.get("as_of").map(|node| expression(reader, &mut stage.scope, node));
    let missing = fields.get("missing").map_or(Some(OnMissing::DeadLetter), |node| missing(reader, stage, node));
    let into = stage.scope.declare(reader.new_name(fields.get("into")?)?);
    let table = table?;
    if as_of.is_some() {
        Arc::make_mut(&mut stage.tables[table]).keeps_versions = true;
    }
    // Only by the file's own schema: rows are old, and may have fields that their subject's latest lacks.
    stage.scope.set_shape(into, shapes::of_codec(&stage.tables[table].codecs.value, &LatestSchemas::new()));
    let (key, as_of) = (key.map_or(Some(None), |key| key.map(Some))?, as_of.map_or(Some(None), |it| it.map(Some))?);
    Some(Box::new(Lookup { table, key, as_of, into, missing: missing? }))
}

fn missing(reader: &mut YamlReader<'_>, stage: &StageBuilder, node: &Node) -> Option<OnMissing> {
    match if node.scalar() == Some("~") { OnMissing::Null } else { reader.choice(node, &ON_MISSING)? } {
        OnMissing::Retry if !stage.has_tiers => {
            let fix = "add `on_error.retry` with the delays after which to look again, such as `[5s, 1m]`";
            reader.refuse(node, "`missing: retry` needs retry tiers, and the stage has none", fix)
        }
        chosen => Some(chosen),
    }
}

impl Step for Lookup {
    fn needs(&self) -> Needs<'_> {
        Needs { table: Some(self.table), may_retry: self.missing == OnMissing::Retry, ..Needs::using(ValueUse::Leaves) }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let (SourceRecord { stage, catalog, .. }, arena) = (cx.source(), cx.frame().arena());
        let table = &*stage.tables[self.table];
        let key = self.key.as_ref().map_or(Ok(draft.key.value()), |key| key.build(cx.frame()))?;
        let key = table.spell(key, arena).map_err(|error| Fault::Invalid(format!("cannot use the key: {error}")))?;
        let stored = match key {
            Some(key) => {
                let as_of = self.as_of.as_ref().map(|time| millis_of(time.eval(cx.frame())?));
                cx.row(self.table, key, as_of.transpose().map_err(|fault| fault.within(format_args!("as_of")))?)?
            }
            None => &[],
        };
        let name = &table.name;
        let row = match Row::read(stored) {
            Some(Row::Value(bytes, header)) => {
                let decoded = table.codecs.value.decode(bytes, header.as_slice(), catalog, arena);
                decoded.map_err(|error| Fault::of_codec(error, format_args!("decode the row of `{name}`")))?.value
            }
            Some(Row::Claimed) => return Err(Fault::Invalid(format!("the row of `{name}` is in an object store"))),
            Some(Row::Untimed) => {
                return Err(Fault::Invalid(format!(
                    "the `time` of `{name}` gives no timestamp for a version of the row"
                )));
            }
            None if self.missing == OnMissing::Null => Value::Null,
            None if key.is_none() => return Err(Fault::Invalid(format!("the key to look up in `{name}` is null"))),
            None => {
                let fault = if self.missing == OnMissing::Retry { Fault::Transient } else { Fault::Invalid };
                return Err(fault(match key.filter(|_| self.as_of.is_some()) {
                    Some(key) if !cx.row(self.table, key, Some(i64::MAX))?.is_empty() => {
                        format!("`as_of` is before the key's first version in `{name}`, or its first since a delete")
                    }
                    _ => format!("`{name}` has no row for the key"),
                }));
            }
        };
        cx.frame().set(self.into, row);
        Ok(Flow::On)
    }
}
