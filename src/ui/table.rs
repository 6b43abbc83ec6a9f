//! Columns that line up.

use console::{Alignment, measure_text_width, pad_str};

/// Lays out `rows` under `headings`. A heading that starts with `>` has its column set right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let titles = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<Vec<String>> = std::iter::once(titles.collect()).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: Vec<usize> = (0..headings.len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(headings).zip(&widths).map(|((cell, heading), &width)| {
            let side = if heading.starts_with('>') { Alignment::Right } else { Alignment::Left };
            pad_str(cell, width, side, None)
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
