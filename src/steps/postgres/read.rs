//! The keys of the `postgres` step, and their reading.

use std::ops::RangeInclusive;

use super::{Marks, OnUnmet, Postgres, Statement};
use crate::steps::prelude::*;
use crate::stored::sql_results::StatementResults;

/// They would end the step's transaction early, or outlast it on a connection that other records use.
const FORBIDDEN: [&str; 11] =
    ["abort", "begin", "commit", "copy", "discard", "end", "prepare", "release", "rollback", "savepoint", "start"];
const WRITING: [&str; 6] = ["delete", "insert", "merge", "notify", "truncate", "update"];
const MARKS: &str = "processed_events";
/// Nobody has asked for automatic marks, so their table must not be one that the application may have.
const AUTOMATIC_MARKS: &str = "onceflow_marks";

pub static POSTGRES: StepKind =
    StepKind::new("postgres", KeyShape::Section(&KEYS), "Runs statements in one database transaction", read);

pub const DATABASE_NAME: YamlKey = optional("database", KeyShape::Text, "One of `databases` (the only one)");

const ON_UNMET: [(&str, OnUnmet); 3] =
    [("dead_letter", OnUnmet::DeadLetter), ("retry", OnUnmet::Retry), ("result", OnUnmet::Result)];

static KEYS: Section = Section {
    name: "`postgres`",
    keys: &[
        DATABASE_NAME,
        optional(
            "once",
            KeyShape::AnyOf(&[KeyShape::Flag, KeyShape::Section(&ONCE)]),
            "Whether an event takes effect only once. Left out, each record does",
        ),
        required(
            "statements",
            KeyShape::AnyOf(&[STATEMENT_OR_SQL, KeyShape::List(&STATEMENT_OR_SQL)]),
            "They run in order, in one transaction",
        ),
        optional("on_unmet", KeyShape::Choice(|| names(&ON_UNMET)), "If an `expect_rows` does not hold (dead_letter)"),
        optional("into", KeyShape::Text, "Names the result for later steps"),
        optional("timeout", KeyShape::Text, "The longest that the statements take (10s)"),
        optional("id", KeyShape::Text, "Part of its marks (its number among the `postgres` steps)"),
    ],
};

const STATEMENT_OR_SQL: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&STATEMENT)]);

static STATEMENT: Section = Section {
    name: "a statement",
    keys: &[
        required("sql", KeyShape::Text, "One statement, with $1, $2 and so on for its parameters"),
        optional("params", KeyShape::Template, "An expression for each parameter"),
        optional("when", KeyShape::Expression, "Runs it only if true"),
        optional("for_each", KeyShape::Template, "Runs it for each `item` of a list"),
        optional("expect_rows", KeyShape::Text, "How many rows each execution must touch: 1, `1..` or `0..1`"),
    ],
};

static ONCE: Section = Section {
    name: "`once`",
    keys: &[
        optional("table", KeyShape::Text, "The table of marks (processed_events)"),
        optional("column", KeyShape::Text, "In a table of your own: the unique column that takes the event's id"),
        optional("result", KeyShape::Text, "In a table of your own: the text or JSON column that takes the result"),
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(node, &KEYS)?;
    let id = stage.step_id(reader, "postgres", "id", &fields, node);
    let database = chosen_database(reader, node, &fields);
    let listed = fields.get("statements").map_or(&[][..], |node| reader.one_or_more(node));
    let mut statements: Option<Vec<_>> = every(listed.iter().map(|node| statement(reader, &mut stage.scope, node)));
    let is_no_query = |sql: &str| ["set", "lock"].iter().any(|verb| verb.eq_ignore_ascii_case(first_word(sql)));
    for statement in statements.iter_mut().flatten().take_while(|it| is_no_query(&it.sql)) {
        statement.sets_transaction = sets_transaction(&statement.sql);
    }
    let into = (fields.get("into").and_then(|node| reader.new_name(node)))
        .map(|name| stage.scope.declare_with_fields(name, &StatementResults::RESULT_FIELDS));
    let on_unmet = fields.get("on_unmet").and_then(|node| reader.choice(node, &ON_UNMET));
    if let (Some(node), Some(OnUnmet::Result), None) = (fields.get("on_unmet"), on_unmet, fields.get("into")) {
        reader.note(node, "no later step could tell that it was rolled back", "add `into`, and look at its `ok`");
    }
    let once = fields.get("once").and_then(|node| {
        let marks = marks(reader, node)?;
        if let Some((_, None)) = marks.own_columns.as_ref().filter(|_| into.is_some()) {
            reader.note(node, "a repeat could not return the first result", "name a column for it in `result`");
        }
        if let Some((database, (column, _))) = database.as_ref().zip(marks.own_columns.as_ref()) {
            let purpose = "its marks would look like repeats to another step, which has the same table and column";
            reader.claim_in_database(node, format!("{}/{}/{column}", database.name, marks.table), purpose);
        }
        Some(marks)
    });
    let automatic = || Marks { table: SqlName::new(AUTOMATIC_MARKS), own_columns: None, is_automatic: true };
    let once = if fields.get("once").is_some() { once } else { Some(automatic()) };
    let timeouts = Duration::from_millis(10)..=Duration::from_secs(300);
    let timeout = fields.get("timeout").and_then(|node| reader.duration(node, timeouts));
    Some(Box::new(Postgres {
        database: database?,
        statements: statements?,
        on_unmet: on_unmet.unwrap_or(OnUnmet::DeadLetter),
        timeout: timeout.unwrap_or(Duration::from_secs(10)),
        id,
        once,
        into,
    }))
}

fn marks(reader: &mut YamlReader<'_>, node: &Node) -> Option<Marks> {
    let usual = || SqlName::new(MARKS);
    if !matches!(node.kind, NodeContent::Mapping(_)) {
        return reader.choice(node, &FLAGS)?.then(|| Marks { table: usual(), own_columns: None, is_automatic: false });
    }
    let fields = reader.section(node, &ONCE)?;
    let [table, column, result] = ["table", "column", "result"].map(|key| sql_name(reader, fields.get(key)?));
    if let Some(node) = fields.get("result").filter(|_| fields.get("column").is_none()) {
        reader.note(node, "`result` is for a table of your own", "add `column`, or remove this");
    }
    let own_columns = column.map(|column| (column, result));
    Some(Marks { table: table.unwrap_or_else(usual), own_columns, is_automatic: false })
}

fn statement(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<Statement> {
    let fields = reader.section_or("sql", node, &STATEMENT)?;
    let sql = fields.get("sql").and_then(|node| sql(reader, node));
    let list = fields.get("for_each").map(|node| template(reader, scope, node));
    let read_params = |reader: &mut YamlReader<'_>, scope: &mut Scope| {
        let listed = fields.get("params").map_or(&[][..], |node| match &node.kind {
            NodeContent::List(items) => &items[..],
            _ => std::slice::from_ref(node),
        });
        let when = fields.get("when").and_then(|node| condition(reader, scope, node));
        (when, every(listed.iter().map(|node| template(reader, scope, node))))
    };
    let ((when, params), for_each) = match list {
        None => (read_params(reader, scope), None),
        Some(list) => scope.with_local("item", |scope, item| {
            scope.set_shape(item, list.as_ref().map(shapes::of_template).unwrap_or_default().item());
            (read_params(reader, scope), Some(list.map(|list| (list, item))))
        }),
    };
    if let Some(node) = fields.get("when").filter(|_| sql.as_deref().is_some_and(sets_transaction)) {
        reader.note(node, "`SET TRANSACTION` runs as the transaction begins, for every record", "remove `when`");
    }
    let expect_rows = fields.get("expect_rows").and_then(|node| {
        reader.parsed(node, "a number of rows", "write one such as `1`, or a range such as `1..` or `0..1`", row_range)
    });
    let for_each = for_each.map_or(Some(None), |read| read.map(Some))?;
    let writes = WRITING.iter().any(|verb| sql.as_ref().is_some_and(|sql| verb.eq_ignore_ascii_case(first_word(sql))));
    Some(Statement { sql: sql?, writes, sets_transaction: false, when, params: params?, for_each, expect_rows })
}

/// The text is taken as it stands, since a variable in it would be a value that is not bound.
fn sql(reader: &mut YamlReader<'_>, node: &Node) -> Option<String> {
    let Some(sql) = node.scalar().filter(|sql| !sql.trim().is_empty()) else {
        return reader.refuse(node, "expected one SQL statement", "write it after `|-`, on lines of its own");
    };
    if sql.contains("${") {
        return reader.refuse(node, "variables are not filled into SQL", "write `$1`, and `env.NAME` under `params`");
    }
    let verb = first_word(sql);
    if FORBIDDEN.iter().any(|forbidden| forbidden.eq_ignore_ascii_case(verb)) {
        let fix = "remove it: the step runs its statements in one transaction of its own";
        return reader.refuse(node, format!("a statement cannot be {}", verb.to_uppercase()), fix);
    }
    Some(sql.to_owned())
}

/// It also knows forms such as `SET LOCAL transaction_isolation`.
fn sets_transaction(sql: &str) -> bool {
    let words = std::iter::successors(Some(split_word(sql)), |(_, rest)| Some(split_word(rest)));
    let words = Vec::from_iter(words.take(3).map(|(word, _)| word.to_ascii_lowercase()));
    let words = Vec::from_iter(words.iter().map(String::as_str));
    matches!(words[..], ["set", "transaction", _] | ["set", "local" | "session", "transaction"])
}

fn first_word(sql: &str) -> &str {
    split_word(sql).0
}

/// The first word after any comments, and what follows it.
fn split_word(sql: &str) -> (&str, &str) {
    let (mut rest, mut depth) = (sql, 0);
    while let Some(first) = rest.chars().next() {
        (rest, depth) = match (rest.split_at_checked(2), depth) {
            (Some(("/*", after)), _) => (after, depth + 1),
            (Some(("*/", after)), 1..) => (after, depth - 1),
            (Some(("--", after)), 0) => (after.split_once('\n').unwrap_or_default().1, 0),
            (_, 0) if first.is_alphabetic() => break,
            _ => (&rest[first.len_utf8()..], depth),
        };
    }
    rest.split_at(rest.find(|it: char| !it.is_alphabetic()).unwrap_or(rest.len()))
}

fn row_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    let range = least.trim().parse().ok()?..=if most.is_empty() { u64::MAX } else { most.trim().parse().ok()? };
    (!range.is_empty()).then_some(range)
}

/// The one that `database` names, or else the file's only one. `node` has the `fields`.
pub fn chosen_database(reader: &mut YamlReader<'_>, node: &Node, fields: &Fields<'_>) -> Option<Arc<Database>> {
    match (fields.get("database"), &reader.databases.clone()) {
        (Some(name), declared) => reader.one_of(name, "databases", declared),
        (None, declared) => match &declared[..] {
            [(_, only)] => only.clone(),
            [] => reader.refuse(node, "the file has no database", "add one under `databases`, at the top of the file"),
            _ => reader.refuse(node, "the file has several databases", "name one in `database`"),
        },
    }
}

/// Reads a name as SQL does: in lower case, unless it is in double quotes.
pub fn sql_name(reader: &mut YamlReader<'_>, node: &Node) -> Option<SqlName> {
    let part = |text: &str| match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => (!quoted.is_empty() && !quoted.contains(char::is_control)).then(|| quoted.to_owned()),
        None => (!text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_'))
            .then(|| text.to_ascii_lowercase()),
    };
    let fix = r#"write `name` or `schema.name`; to keep capitals, write '"Name"'"#;
    reader.parsed(node, "the name of a table or a column", fix, |text| match text.split_once('.') {
        Some((schema, name)) => Some(SqlName { schema: Some(part(schema)?), name: part(name)? }),
        None => part(text).map(SqlName::new),
    })
}
