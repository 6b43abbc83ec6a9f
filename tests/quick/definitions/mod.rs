//! Reading definitions: what is printed, what is refused, and how.

mod access;
mod compose;
mod errors;
mod language;
mod limits;
mod steps;
