//! Looks at images in registries, and joins them under new tags, without pulling any.

mod combine;
mod inspect;
mod shape;
mod syntax;
mod template;

pub use combine::{Annotation, Combination, Request, Source};
pub use inspect::{describe, render};
pub use template::Template;
