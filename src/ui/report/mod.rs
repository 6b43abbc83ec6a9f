//! A run's outcomes as files, for machines and for CI pages.

mod json;
mod junit;
mod markdown;
mod timeline;

pub use json::json;
pub use junit::junit;
pub use markdown::markdown;
pub use timeline::timeline;

use super::text::printable;
use crate::event::Failure;

/// Text that stays text in XML and HTML, as content or in a quoted attribute.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(character)),
            '\n' | '\t' => escaped.push(character),
            // XML cannot hold these at all.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => {}
            _ => escaped.push(character),
        }
    }
    escaped
}

/// A failure's last lines, ready for [`escape`].
fn last_lines(failure: &Failure) -> String {
    let lines = failure.last_lines.iter().map(|line| printable(line));
    lines.collect::<Vec<_>>().join("\n")
}
