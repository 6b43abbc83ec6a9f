//! Warns of what a target reads that another step of the run writes at the same time.
//!
//! Only the frontend knows what a Dockerfile reads, and by then it is too late to order the two.

use super::Planned;
use crate::bakefile::{Body, Image};
use crate::buildx::Sources;
use crate::buildx::export::{self, Destination};
use crate::error::Problem;
use crate::plan::Carries;
use crate::steps::project_files::warn_of_unordered;
use crate::steps::step::Step;

pub fn warn(step: &Step, sources: &Sources) {
    let hint = "list it in `.dockerignore`, or take that step's files through `contexts`";
    let filters =
        Vec::from_iter(sources.folders.iter().map(|(folder, filter)| (folder, filter.reach())));
    warn_of_unordered(step, "context", hint, |destination| {
        filters.iter().any(|(folder, reaches)| {
            let inside = destination.path.strip_prefix(folder).ok().and_then(|it| it.to_str());
            inside.is_some_and(|path| !path.is_empty() && reaches(path))
        })
    });
    let plan = step.plan();
    let mut tagged = sources.images.iter().flat_map(|image| {
        // The frontend adds the digest that it found.
        let tag = image.split('@').next().unwrap_or_default();
        plan.bakefile().overlaps.targets_tagged(tag).iter().map(move |writer| (tag, writer))
    });
    let is_unordered =
        |writer: &str| writer != step.name() && !plan.needed_by(step.name()).contains(writer);
    if let Some((tag, writer)) = tagged.find(|(_, writer)| is_unordered(writer)) {
        let problem = Problem::invalid(format!(
            "it builds on `{tag}`, which `{writer}` makes in this run, and not before it"
        ));
        let hint = format!("add `contexts = {{ \"{tag}\" = \"target:{writer}\" }}`");
        step.reporter.warn(step.blame("dockerfile", problem.hint(hint)));
    }
}

/// Warns if a job waits for one of the target's tags, and would find an older image under it.
pub fn warn_if_not_loaded(step: &Step, Planned { resolved, .. }: &Planned) {
    let (plan, node) = (step.plan(), resolved.builders.clients[0].node());
    let waiting = step.node().dependents.iter().filter(|edge| edge.carries == Carries::Order);
    let mut jobs = waiting.map(|edge| plan.definition(edge.step)).filter(|other| {
        matches!(&other.body, Body::Job(job) if matches!(&job.image, Some(Image::Reference(image))
            if plan.bakefile().overlaps.targets_tagged(image).contains(&resolved.name)))
    });
    let Some(job) = jobs.next() else { return };
    let exports =
        export::declared(&resolved.target, step.environment().working_dir()).unwrap_or_default();
    let is_loaded = node.engine().is_some()
        || (exports.is_empty() && node.default_load)
        || exports.iter().any(|export| export.to == Destination::Engine(None));
    if !is_loaded {
        let problem = Problem::invalid(format!(
            "`{}` runs in this image by its tag, but the engine does not get the new one",
            job.name
        ));
        let hint = format!("write `image = \"target:{}\"`, or pass `--load`", resolved.name);
        step.reporter.warn(problem.hint(hint).at(job.place_of("image")));
    }
}
