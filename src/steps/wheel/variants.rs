//! Finds the jobs behind the names in a wheel's `plugins`.

use std::collections::BTreeSet;

use crate::bakefile::{Body, Job, Wheel};
use crate::error::Problem;
use crate::steps::step::{Product, Step};

/// A job that one of the wheel's `plugins` folders takes.
pub struct VariantJob<'a> {
    pub name: &'a str,
    pub folder: &'a str,
    pub job: &'a Job,
    pub product: &'a Product,
}

/// The jobs of every `plugins` folder, each once, without those whose `when` is false.
pub fn variant_jobs<'a>(step: &'a Step, wheel: &'a Wheel) -> Result<Vec<VariantJob<'a>>, Problem> {
    let bakefile = step.run.plan.bakefile();
    let mut all = Vec::new();
    for (folder, names) in &wheel.plugins {
        let mut seen = BTreeSet::new();
        let steps = names
            .iter()
            .flat_map(|name| bakefile.expand(name).steps())
            .filter(|name| seen.insert(*name));
        let before = all.len();
        all.extend(steps.filter_map(|name| variant_job(step, name, folder)));
        if all.len() == before {
            let problem = Problem::invalid(format!("no variant is left for `{folder}`"))
                .hint("every job that it names is empty or has a false `when`");
            return Err(step.blame("plugins", problem));
        }
    }
    Ok(all)
}

pub fn variant_job<'a>(step: &'a Step, name: &'a str, folder: &'a str) -> Option<VariantJob<'a>> {
    let Body::Job(job) = &step.run.plan.bakefile().steps.get(name)?.body else { return None };
    Some(VariantJob { name, folder, job, product: step.product(name)? })
}
