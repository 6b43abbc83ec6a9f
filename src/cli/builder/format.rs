//! Docker's `--format` for lists: `json`, a Go template for each row, or `table TEMPLATE`.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::imagetools::Template;
use crate::ui;

pub fn is_json(format: &str) -> bool {
    format == "json" || format.replace(' ', "") == "{{json.}}"
}

pub fn json_lines(rows: &[impl Serialize]) -> Result<String> {
    rows.iter().map(|row| Ok(serde_json::to_string(row)? + "\n")).collect()
}

/// `headings` has the fields of a row, each with the heading of its column.
pub fn render(format: &str, headings: &Value, rows: &[Value]) -> Result<String> {
    let table = format.strip_prefix("table");
    let text = table.unwrap_or(format).trim().replace("\\t", "\t").replace("\\n", "\n");
    let template = Template::parse(&text)?;
    let lines: Vec<_> =
        rows.iter().map(|row| template.render_json(row)).collect::<Result<_, _>>()?;
    if table.is_none() {
        return Ok(lines.iter().map(|line| format!("{line}\n")).collect());
    }
    let headings = template.render_json(headings)?;
    let headings = Vec::from_iter(headings.split('\t'));
    let cells = |line: &String| {
        let cells = line.split('\t').chain(std::iter::repeat(""));
        cells.take(headings.len()).map(String::from).collect()
    };
    Ok(ui::table(&headings, lines.iter().map(cells)))
}
