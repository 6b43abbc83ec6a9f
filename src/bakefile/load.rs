//! The way from files and flags to a [`Bakefile`], or to the text of `--print` or `--list`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::Catalog;
use super::field::Parsed;
use super::overrides::Overrides;
use super::resolver::Resolver;
use super::text::switch;
use super::variables::Inputs;
use super::{
    Bakefile, DEFAULT_FILES, Definition, Entitlements, Overlaps, Platform, ProjectPaths,
    Shorthands, SingleTarget, access, listing, selection,
};
use crate::environment::Environment;
use crate::error::{Problem, SourceFile};
use crate::hcl::{self, Budget};

/// What to load, in the terms of the command line.
#[derive(Default)]
pub struct Request {
    pub files: Vec<Arc<SourceFile>>,
    /// In place of files.
    pub single: Option<SingleTarget>,
    pub remote: Option<Remote>,
    pub names: Vec<String>,
    pub fallback: Fallback,
    pub set: Vec<String>,
    pub variables: Vec<String>,
    pub allow: Vec<String>,
    pub shorthands: Shorthands,
}

/// The origin of a definition that was fetched. Its relative contexts are folders of `url`.
#[derive(Clone, Debug)]
pub struct Remote {
    pub url: String,
    /// The second address on the command line, which becomes `BAKE_CMD_CONTEXT`.
    pub context: Option<String>,
}

/// What is selected when no name is given and nothing is named `default`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    /// Nothing: it is an error.
    #[default]
    Refuse,
    WheelsAndJobs,
}

/// A result, and what was accepted on the way but looks wrong.
pub type Warned<T> = (T, Vec<Problem>);

impl Request {
    pub fn load(&self, environment: &Environment) -> Parsed<Warned<Bakefile>> {
        self.select(environment, |chosen, overrides, catalog, context| {
            let mut steps = BTreeMap::new();
            let mut keep = |step: Definition| drop(steps.insert(step.name.clone(), step));
            let resolved = Resolver::resolve(chosen, catalog, overrides, context, &mut keep)?;
            let mut entitlements = context.entitlements.take();
            for step in steps.values().filter(|step| step.when) {
                access::check(step, overrides, &mut entitlements, environment)?;
            }
            let formatted = self.shorthands.call()?.and_then(|call| call.format);
            let mut bakefile = Bakefile {
                printed: formatted
                    .map(|_| listing::definition(chosen, &resolved, catalog))
                    .transpose()?,
                paths: ProjectPaths::of(catalog, overrides, context),
                overlaps: Overlaps::default(),
                requested: resolved.requested.steps.iter().map(|name| name.to_string()).collect(),
                steps,
                groups: resolved
                    .groups
                    .into_iter()
                    .map(|(name, group)| (name.to_owned(), group))
                    .collect(),
                entitlements,
            };
            bakefile.overlaps = Overlaps::of(&bakefile, context);
            Ok(bakefile)
        })
    }

    pub fn print(&self, environment: &Environment) -> Parsed<Warned<String>> {
        self.select(environment, |chosen, overrides, catalog, context| {
            let resolved = Resolver::resolve(chosen, catalog, overrides, context, &mut drop)?;
            listing::definition(chosen, &resolved, catalog)
        })
    }

    pub fn list(&self, wanted: &str, environment: &Environment) -> Parsed<Warned<String>> {
        self.read(environment, |catalog, _| listing::list(wanted, catalog))
    }

    /// Reads the files, and finds the names and overrides that the command line gives.
    fn select<T>(
        &self,
        environment: &Environment,
        then: impl FnOnce(&[&str], &Overrides, &Catalog, &Context) -> Parsed<T>,
    ) -> Parsed<Warned<T>> {
        let shorthands = self.shorthands.overrides()?;
        self.read(environment, |catalog, context| {
            let chosen = selection::chosen(&self.names, self.fallback, catalog)?;
            let overrides = Overrides::new(&self.set, &shorthands, catalog, context)?;
            then(&chosen, &overrides, catalog, context)
        })
    }

    /// Reads the files on a stack that is enough for the deepest definition allowed.
    fn read<T>(
        &self,
        environment: &Environment,
        then: impl FnOnce(&Catalog, &Context) -> Parsed<T>,
    ) -> Parsed<Warned<T>> {
        if self.files.is_empty() && self.single.is_none() {
            let hint = format!("name one with `-f`, or write one of {}", DEFAULT_FILES.join(", "));
            return Err(Problem::invalid("there is no definition in this folder").hint(hint));
        }
        stacker::grow(hcl::STACK_SIZE, || {
            let context = Context::new(self, environment)?;
            let catalog = match &self.single {
                Some(target) => target.catalog(&context)?,
                None => Catalog::read(&self.files, &context)?,
            };
            let result = then(&catalog, &context)?;
            Ok((result, context.warnings.take()))
        })
    }
}

/// What every stage of one load shares.
pub(super) struct Context<'a> {
    pub request: &'a Request,
    pub environment: &'a Environment,
    pub inputs: Inputs<'a>,
    pub entitlements: RefCell<Entitlements>,
    pub relative_to_files: bool,
    pub budget: Budget,
    warnings: RefCell<Vec<Problem>>,
}

impl<'a> Context<'a> {
    fn new(request: &'a Request, environment: &'a Environment) -> Parsed<Self> {
        Ok(Self {
            request,
            environment,
            inputs: Inputs::new(&request.variables, environment)?,
            entitlements: Entitlements::new(&request.allow, environment, request.remote.is_some())?
                .into(),
            relative_to_files: switch(environment, "BUILDX_BAKE_FILE_RELATIVE_PATHS")?
                .unwrap_or(false),
            budget: Budget::default(),
            warnings: RefCell::default(),
        })
    }

    pub fn built_in(&self, name: &str) -> Option<String> {
        let context = self.request.remote.as_ref().and_then(|remote| remote.context.as_deref());
        match name {
            "BAKE_CMD_CONTEXT" => Some(context.unwrap_or("cwd://").to_owned()),
            "BAKE_LOCAL_PLATFORM" => Some(Platform::local().to_string()),
            _ => None,
        }
    }

    /// Keeps a warning, unless it is a repeat or nobody would read so many.
    pub fn warn(&self, problem: Problem) {
        const MOST: usize = 20;
        let mut warnings = self.warnings.borrow_mut();
        let range = |problem: &Problem| problem.place.as_ref().map(|place| place.range.clone());
        let repeats = |earlier: &Problem| {
            earlier.message == problem.message && range(earlier) == range(&problem)
        };
        if warnings.len() < MOST && !warnings.iter().any(repeats) {
            warnings.push(problem);
        }
    }
}
