//! Refuses a job that no host could ever run, before anything is built for it.

use std::path::Path;

use anyhow::{Context, Result};

use super::request::{declared, spec};
use crate::bakefile::{Body, Image, Job, RunsIn};
use crate::error::Problem;
use crate::fleet::Fleet;
use crate::plan::{Intent, Plan};
use crate::schedule::Resources;
use crate::steps::container::never_fits;
use crate::store::History;

pub async fn refuse_impossible(
    plan: &Plan,
    histories: &[History],
    fleet: &Fleet,
    project: &Path,
) -> Result<()> {
    for (id, node) in plan.nodes().iter().enumerate() {
        let definition = plan.definition(id);
        let (Intent::Run, Body::Job(job)) = (node.intent, &definition.body) else { continue };
        let mut refusal = lacks_host(fleet, project, &node.name, job);
        // One that has succeeded here may well be cached, and is refused later if it is not.
        let is_new = histories[id].key_parts.is_none();
        let must_wait = !node.dependencies.is_empty();
        if refusal.is_none() && is_new && must_wait && declared(job) != Resources::default() {
            let Ok(capacities) = fleet.capacities().await else { return Ok(()) };
            refusal = never_fits(&capacities, declared(job));
        }
        if let Some((attribute, problem)) = refusal {
            return Err(problem.at(definition.place_of(attribute))).context(node.name.clone());
        }
    }
    Ok(())
}

/// The attribute at fault and why, if the job needs a kind of host that the run does not have.
fn lacks_host(
    fleet: &Fleet,
    project: &Path,
    name: &str,
    job: &Job,
) -> Option<(&'static str, Problem)> {
    let hosts = fleet.hosts();
    if fleet.has_docker_host() {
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
        RunsIn::Image(_) => fleet.refusal(&spec(project, name, job)),
    }
}
