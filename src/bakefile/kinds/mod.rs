//! The four kinds of step, as typed and validated attributes.

mod artifact;
mod job;
mod location;
mod options;
mod outputs;
mod platform;
mod secrets;
mod source;
mod target;
mod wheel;

pub use artifact::Artifact;
pub use job::{Device, Image, Job, RunsIn};
pub use location::{Location, NamedContext};
pub use options::{Annotation, Call, Policy, Resources, Ulimit};
pub use outputs::{Attest, Cache, Output, attest_option, cache_only, load_output, push_output};
pub use platform::Platform;
pub use secrets::{Secret, Ssh, redirect_secret};
pub use source::Source;
pub use target::Target;
pub use wheel::{Base, Layout, Select, Wheel};

use super::field::Parsed;
use super::load::Context;
use super::schema::{self, Spec};
use super::settings::Settings;
use super::{Body, Kind};
use crate::error::Place;
use crate::hcl::Value;

/// A number of bytes, written such as `512m`.
pub type Bytes = u64;

impl Kind {
    pub(super) fn attributes(self) -> impl Iterator<Item = &'static Spec> {
        let (shared, own) = match self {
            Self::Target => (schema::OF_TARGETS, Target::ATTRIBUTES),
            Self::Source => (schema::OF_OTHER_STEPS, Source::ATTRIBUTES),
            Self::Job => (schema::OF_OTHER_STEPS, Job::ATTRIBUTES),
            Self::Wheel => (schema::OF_OTHER_STEPS, Wheel::ATTRIBUTES),
        };
        shared.iter().chain(own)
    }

    pub(super) fn attribute(self, name: &str) -> Option<&'static Spec> {
        self.attributes().find(|spec| spec.name == name)
    }
}

/// Gives `settings` the defaults that `--print` shows, and reads them.
pub(super) fn read(
    name: &str,
    settings: &mut Settings,
    block: &Place,
    context: &Context,
) -> Parsed<Body> {
    match dest(name, settings) {
        Some(dest) => settings.set("dest", Value::verbatim(&dest)),
        None => settings.remove("dest"),
    }
    Ok(match settings.kind {
        Kind::Target => Body::Target(Target::resolve(settings, block, context)?.into()),
        Kind::Source => Body::Source(Source::resolve(settings)?.into()),
        Kind::Job => Body::Job(Job::resolve(settings)?.into()),
        Kind::Wheel => Body::Wheel(Wheel::resolve(settings)?.into()),
    })
}

pub(super) fn dest(name: &str, settings: &Settings) -> Option<String> {
    match (settings.text("dest"), settings.kind) {
        (Some(""), Kind::Job) => None,
        (Some(dest), _) => Some(dest.to_owned()),
        (None, Kind::Job) => Some(format!("out/{name}")),
        (None, Kind::Wheel) => Some("dist".to_owned()),
        (None, Kind::Target | Kind::Source) => None,
    }
}
