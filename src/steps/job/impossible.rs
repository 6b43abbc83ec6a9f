//! Refuses a job that no host could ever run, before anything is built for it.

use anyhow::{Context, Result};

use super::site::{declared, spec};
use crate::bakefile::{Body, Image, Job, RunsIn};
use crate::error::Problem;
use crate::plan::Intent;
use crate::schedule::Resources;
use crate::steps::runner::Run;
use crate::steps::workplace::never_fits;

pub async fn refuse_impossible(run: &Run) -> Result<()> {
    for (id, node) in run.plan.nodes().iter().enumerate() {
        let definition = run.plan.definition(id);
        let (Intent::Run, Body::Job(job)) = (node.intent, &definition.body) else { continue };
        let mut refusal = lacks_host(run, &node.name, job);
        // One that has succeeded here may well be cached, and is refused later if it is not.
        let is_new = run.histories[id].key_parts.is_none();
        let must_wait = !node.dependencies.is_empty();
        if refusal.is_none() && is_new && must_wait && declared(job) != Resources::default() {
            let Ok(capacities) = run.fleet.open(run).await else { return Ok(()) };
            refusal = never_fits(&capacities, declared(job));
        }
        if let Some((attribute, problem)) = refusal {
            return Err(problem.at(definition.place_of(attribute))).context(node.name.clone());
        }
    }
    Ok(())
}

/// The attribute to blame and why, if the job needs a kind of host that the run does not have.
fn lacks_host(run: &Run, name: &str, job: &Job) -> Option<(&'static str, Problem)> {
    let hosts = run.fleet.hosts();
    if hosts.iter().any(|host| host.docker().is_some()) {
        return None;
    }
    match job.runs_in() {
        RunsIn::Container(_) => {
            let message = format!("the cluster {} has no existing containers", hosts[0].name());
            Some(("container", Problem::invalid(message).hint("use `image`, or add a Docker host")))
        }
        RunsIn::Image(Image::Target(_))
            if let Err(problem) = hosts[0].copy_name(&Default::default()) =>
        {
            Some(("image", problem))
        }
        RunsIn::Image(_) => run.fleet.refusal(&spec(run, name, job)),
    }
}
