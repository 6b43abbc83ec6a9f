//! Looks at images in registries, and joins them under new tags, without pulling any.

mod combine;
mod describe;
mod go_type;
mod inspect;
mod request;
mod syntax;
mod template;
mod value;

pub use combine::Combination;
pub use describe::describe;
pub use inspect::render;
pub use request::{Annotation, Request, Source};
pub use template::Template;
