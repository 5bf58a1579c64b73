//! Runs the examples in `docs/reference/expressions.md`.

use super::{run, scope};
use crate::expr::functions;

const PAGE: &str = include_str!("../../../docs/reference/expressions.md");

/// The first two cells of each row in the tables that have an `Expression` column.
pub fn examples() -> Vec<(String, String)> {
    let tables = PAGE.split("\n\n").filter(|block| block.starts_with("| Expression |"));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    let code = |cell: &str| cell.trim_end_matches(" |").trim_matches('`').trim().replace(r"\|", "|");
    rows.map(|row| {
        let mut cells = row.trim_start_matches("| ").split(" | ").map(code);
        (cells.next().unwrap(), cells.next().unwrap())
    })
    .collect()
}

/// The `value` of the examples.
pub fn record() -> &'static str {
    PAGE.split("```json").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

#[test]
fn every_example_gives_its_result() {
    let examples = examples();
    assert!(examples.len() > 50, "the tables were not found");
    for (source, expected) in examples {
        let found = match scope().compile(&source) {
            Ok(_) => run(&source, record()).unwrap_or_else(|message| message),
            Err(mistakes) => mistakes[0].message.clone(),
        };
        let plain = |text: &str| text.replace([' ', '`'], "");
        assert_eq!(plain(&found), plain(&expected), "{source}");
        assert!(!expected.starts_with('"') || found == expected, "{source}: white space differs in {found}");
    }
}

#[test]
fn every_function_has_an_example() {
    let sources: String = examples().into_iter().map(|(source, _)| source).collect();
    let missing: Vec<_> =
        functions::all().map(|function| function.name).filter(|name| !sources.contains(&format!("{name}("))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
