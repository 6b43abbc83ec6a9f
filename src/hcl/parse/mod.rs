//! Text to trees, for the native syntax and for JSON.
//!
//! hcl-rs parses the native grammar, but differs from Go in the tokens, templates and object
//! keys that it accepts, and in how deep it goes. So a scanner goes first: it reads those itself,
//! and hands hcl-rs one construct at a time, as a [`fragment::Fragment`] without nested parts.

mod fragment;
mod json;
mod scanner;
mod template;
mod tokens;

use std::sync::Arc;

pub use json::{json_value, parse_json};

use super::{Body, Expr};
use crate::error::{Place, Problem, SourceFile};

pub fn parse_native(file: &Arc<SourceFile>) -> Result<Body, Problem> {
    let whole = Place { file: file.clone(), range: 0..file.text.len() };
    tokens::Scanner::new(&file.text, whole).body()
}

/// Parses `text`, which the JSON string at `place` holds, as one expression.
pub(super) fn parse_expression(text: &str, place: &Place) -> Result<Expr, Problem> {
    tokens::Scanner::new(text, place.clone()).whole_expression()
}
