//! Finds the jobs behind the names in a wheel's `plugins` and `merge`.

use std::collections::BTreeSet;

use crate::bakefile::{Body, Job, Wheel};
use crate::error::Problem;
use crate::steps::job::JobProduct;
use crate::steps::step::Step;

/// A job that the wheel merges, or that one of its `plugins` folders takes.
pub struct VariantJob<'a> {
    pub name: &'a str,
    pub folder: &'a str,
    pub job: &'a Job,
    pub product: &'a JobProduct,
}

/// The jobs of every `plugins` folder.
pub fn variant_jobs<'a>(step: &'a Step, wheel: &'a Wheel) -> Result<Vec<VariantJob<'a>>, Problem> {
    let mut all = Vec::new();
    for (folder, names) in &wheel.plugins {
        let jobs = jobs_named(step, names, folder, folder);
        all.extend(jobs.map_err(|problem| step.blame("plugins", problem))?);
    }
    Ok(all)
}

pub fn merged_jobs<'a>(step: &'a Step, wheel: &'a Wheel) -> Result<Vec<VariantJob<'a>>, Problem> {
    if wheel.merge.is_empty() {
        return Ok(Vec::new());
    }
    jobs_named(step, &wheel.merge, "", "merge").map_err(|problem| step.blame("merge", problem))
}

/// The jobs of `test-under`, without those whose `when` is false.
pub fn test_jobs<'a>(step: &'a Step, wheel: &'a Wheel) -> Vec<VariantJob<'a>> {
    let steps = wheel.test_under.iter().flat_map(|name| step.bakefile().expand(name).steps());
    steps.filter_map(|name| variant_job(step, name, "")).collect()
}

/// Each job once, without those whose `when` is false.
fn jobs_named<'a>(
    step: &'a Step,
    names: &'a [String],
    folder: &'a str,
    purpose: &str,
) -> Result<Vec<VariantJob<'a>>, Problem> {
    let bakefile = step.bakefile();
    let mut seen = BTreeSet::new();
    let steps = names.iter().flat_map(|name| bakefile.expand(name).steps());
    let steps = steps.filter(|name| seen.insert(*name));
    let jobs: Vec<_> = steps.filter_map(|name| variant_job(step, name, folder)).collect();
    if jobs.is_empty() {
        return Err(Problem::invalid(format!("no variant is left for `{purpose}`"))
            .hint("every job that it names is empty or has a false `when`"));
    }
    Ok(jobs)
}

pub fn variant_job<'a>(step: &'a Step, name: &'a str, folder: &'a str) -> Option<VariantJob<'a>> {
    let Body::Job(job) = &step.bakefile().steps.get(name)?.body else { return None };
    Some(VariantJob { name, folder, job, product: step.job_product(name)? })
}
