//! What loading yields: the selected steps, resolved, and how they refer to each other.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{
    Base, Entitlements, Image, Job, NamedContext, Overlaps, ProjectPaths, Source, Target, Wheel,
};
use crate::error::Place;

/// The steps that were asked for and all that they reach. Every reference among them resolves,
/// and none is part of a cycle.
#[derive(Debug)]
pub struct Bakefile {
    pub steps: BTreeMap<String, Definition>,
    /// The steps that were asked for, with patterns, groups and matrices expanded.
    pub requested: Vec<String>,
    /// The groups and matrices that were asked for or referred to.
    pub groups: BTreeMap<String, Group>,
    pub entitlements: Entitlements,
    pub paths: ProjectPaths,
    pub overlaps: Overlaps,
    /// What `--print` would show, kept for the answer to a `--call` that asks for JSON.
    pub printed: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The steps that its members come to, each once.
    pub steps: Vec<String>,
}

/// What a name in a reference stands for.
#[derive(Clone, Copy, Debug)]
pub enum Expansion<'a> {
    /// One step, whose files go to the folder itself.
    Step(&'a String),
    /// A matrix or group, each of whose steps goes to `folder/STEP/`.
    Variants(&'a [String]),
}

impl<'a> Expansion<'a> {
    pub fn steps(self) -> &'a [String] {
        match self {
            Self::Step(name) => std::slice::from_ref(name),
            Self::Variants(names) => names,
        }
    }
}

impl Bakefile {
    /// The steps behind a name that one of [`Self::steps`] refers to.
    pub fn expand(&self, name: &str) -> Expansion<'_> {
        match (self.steps.get_key_value(name), self.groups.get(name)) {
            (Some((name, step)), _) if step.matrix.is_none() => Expansion::Step(name),
            (_, Some(group)) => Expansion::Variants(&group.steps),
            (Some((name, _)), None) => Expansion::Step(name),
            (None, None) => Expansion::Variants(&[]),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Target,
    Source,
    Job,
    Wheel,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Target, Self::Source, Self::Job, Self::Wheel];

    /// The word that opens its block.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Source => "source",
            Self::Job => "job",
            Self::Wheel => "wheel",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword())
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub description: String,
    /// False for a step to skip. Nothing that it refers to is loaded on its account.
    pub when: bool,
    pub matrix: Option<Variant>,
    pub body: Body,
    /// The header of its block.
    pub place: Option<Place>,
    pub(super) places: Vec<(&'static str, Place)>,
}

/// A step's position in the matrix that made it.
#[derive(Clone, Debug)]
pub struct Variant {
    /// The label of the block, which names all of its variants together.
    pub label: String,
    /// The value of each axis. An object's attributes appear as `AXIS.NAME`.
    pub values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Body {
    Target(Box<Target>),
    Source(Box<Source>),
    Job(Box<Job>),
    Wheel(Box<Wheel>),
}

/// A name in one step's attribute that stands for other steps: see [`Bakefile::expand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    pub name: &'a str,
    pub role: Role<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    /// A job's image: always one target.
    Image,
    /// A target's named context. If `kind` is `Target`, it is always one target.
    Context {
        key: &'a str,
        kind: Kind,
    },
    Need {
        folder: &'a str,
    },
    /// Always jobs.
    Plugin {
        folder: &'a str,
    },
    Files {
        folder: &'a str,
    },
    /// A wheel's base: always one step.
    Base,
    /// Always jobs.
    Merge,
    TestProject,
    /// Always jobs.
    TestUnder,
}

impl Role<'_> {
    pub fn attribute(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Context { .. } => "contexts",
            Self::Need { .. } => "needs",
            Self::Plugin { .. } => "plugins",
            Self::Files { .. } => "files",
            Self::Base => "base",
            Self::Merge => "merge",
            Self::TestProject => "test-project",
            Self::TestUnder => "test-under",
        }
    }
}

impl Definition {
    pub fn kind(&self) -> Kind {
        match self.body {
            Body::Target(_) => Kind::Target,
            Body::Source(_) => Kind::Source,
            Body::Job(_) => Kind::Job,
            Body::Wheel(_) => Kind::Wheel,
        }
    }

    /// Where `attribute` was last written, or else the header of the block.
    pub fn place_of(&self, attribute: &str) -> Option<Place> {
        let written = self.places.iter().find(|(name, _)| *name == attribute);
        written.map(|(_, place)| place).or(self.place.as_ref()).cloned()
    }

    /// The names that this step depends on. A skipped step has none.
    pub fn references(&self) -> Vec<Reference<'_>> {
        let mut references = Vec::new();
        let mut add = |name, role| references.push(Reference { name, role });
        match &self.body {
            _ if !self.when => {}
            Body::Target(target) => {
                for (key, context) in &target.contexts {
                    if let NamedContext::Step(kind, name) = context {
                        add(name, Role::Context { key, kind: *kind });
                    }
                }
            }
            Body::Source(_) => {}
            Body::Job(job) => {
                if let Some(Image::Target(name)) = &job.image {
                    add(name, Role::Image);
                }
                job.needs.iter().for_each(|(folder, name)| add(name, Role::Need { folder }));
            }
            Body::Wheel(wheel) => {
                if let Some(Base::Step(name)) = &wheel.base {
                    add(name, Role::Base);
                }
                wheel.merge.iter().for_each(|name| add(name, Role::Merge));
                wheel.test_project.iter().for_each(|name| add(name, Role::TestProject));
                wheel.test_under.iter().for_each(|name| add(name, Role::TestUnder));
                for (folder, names) in &wheel.plugins {
                    names.iter().for_each(|name| add(name, Role::Plugin { folder }));
                }
                wheel.files.iter().for_each(|(folder, name)| add(name, Role::Files { folder }));
            }
        }
        references
    }
}
