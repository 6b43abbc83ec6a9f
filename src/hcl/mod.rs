//! The HCL language: syntax, values, evaluation and the standard functions. It knows no bake.
//!
//! Values, conversions and functions follow the Go implementation that buildx uses, down to its
//! 512-bit numbers and normalised strings.

mod convert;
mod decimal;
mod eval;
mod functions;
mod limits;
mod number;
mod operators;
mod parse;
mod syntax;
mod types;
mod value;

pub use convert::convert;
pub use eval::{Error, Evaluator, Locals, Scope, UserFunction};
pub use functions::{function_names, is_function};
pub use limits::{Budget, MOST_NESTING, MOST_TOKENS, STACK_SIZE};
pub use number::Number;
pub use parse::{json_value, parse_json, parse_native};
pub use syntax::{Attribute, Block, Body, Expr, Mention};
pub use types::Type;
pub use value::{Entries, Text, Value};
