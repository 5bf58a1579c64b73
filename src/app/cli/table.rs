//! Rows in aligned columns.

use std::io;

use super::output;

/// The first row is the heading. A cell may come from a record.
pub fn print(rows: &[Vec<String>]) -> io::Result<()> {
    let rows = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| output::printable(cell)))));
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        output::line(Vec::from_iter(cells).join("  ").trim_end())
    })
}
