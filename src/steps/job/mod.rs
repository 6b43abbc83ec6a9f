//! A `job`: its key, and from there either its stored result or a run of its script.

mod artifacts;
mod fingerprint;
mod impossible;
mod inputs;
mod kept_folders;
mod script;
mod shell;
mod site;

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use self::fingerprint::Fingerprint;
pub use self::fingerprint::fingerprints_hold;
pub use self::impossible::refuse_impossible;
use self::inputs::Inputs;
pub use self::inputs::Scans;
use self::script::Script;
pub use self::shell::Terminal;
use super::runner::Purpose;
use super::step::{Product, Step};
use super::workplace::{Site, Workplace};
use crate::bakefile::Job;
use crate::digest::Digest;
use crate::store::{KeyParts, Stored};

const METHOD: &str = "job 1";

/// The attributes that cannot change a result, or that enter the key by their content. Any other,
/// and so any new one, is part of the key.
const OUTSIDE_THE_KEY: [&str; 12] = [
    "image", "context", "inputs", "needs", "secret", "caches", "dest", "cpus", "memory", "disk",
    "timeout", "retries",
];

pub async fn run(step: &Step, job: &Job) -> Result<Product> {
    let (workplace, inputs) =
        tokio::try_join!(site::workplace(step, job), Inputs::gather(step, job))?;
    let workplace =
        settle_image(Script { step, job, workplace: &workplace, inputs: &inputs }).await?;
    let script = Script { step, job, workplace: &workplace, inputs: &inputs };
    if let Purpose::Shell(name, terminal) = &step.run.options.purpose
        && name == step.name()
    {
        return shell::open(&script, terminal).await.map(|()| Product::default());
    }

    let taken = Fingerprint::take(step, job, &workplace).await?;
    let fingerprint = taken.as_ref().map(|taken| taken.digest);
    // Through either, the script sees files that are not in the key.
    let unseen =
        job.container.as_ref().map(|_| "container").or(job.mounts.first().map(|_| "mounts"));
    let stored = match (unseen, fingerprint) {
        (Some(attribute), None) => {
            let reason =
                format!("it has `{attribute}` and no `fingerprint`, so it is never cached");
            step.permit(reason)?;
            script.run(None).await?
        }
        _ => {
            let is_unchanged = async {
                let Some(taken) = &taken else { return true };
                taken.still_holds(step, job, &workplace).await
            };
            let work = script.run(taken.as_ref());
            step.memoize_if(key_parts(&script, fingerprint)?, work, is_unchanged).await?
        }
    };
    if let Some(dest) = &job.dest {
        step.publish(&stored.files, dest).await?;
    }
    let workplace = Some(Arc::new(workplace));
    let Stored { files, facts, .. } = stored;
    Ok(Product { files, facts, workplace, fingerprint, ..Product::default() })
}

/// For an image that is only recorded: one under which the job has a result, or else the real one,
/// built now. So a result is always kept under the image that it truly came from.
async fn settle_image(script: Script<'_>) -> Result<Workplace> {
    let Script { step, job, workplace, .. } = script;
    let recorded = workplace.postponed.iter().flat_map(|postponed| &postponed.recorded);
    for image in recorded.filter(|_| job.fingerprint.is_none()) {
        let workplace = Workplace { site: Site::Image(image.clone()), ..workplace.clone() };
        let key = key_parts(&Script { workplace: &workplace, ..script }, None)?.key();
        if step.recall(key).await?.is_some() {
            return Ok(workplace);
        }
    }
    match step.check_permission("its image has to be built to take its fingerprint") {
        Err(withheld) if job.fingerprint.is_some() && workplace.postponed.is_some() => {
            Err(withheld)
        }
        Err(_) => Ok(workplace.clone()),
        Ok(()) => workplace.realized(step).await,
    }
}

fn key_parts(script: &Script, fingerprint: Option<Digest>) -> Result<KeyParts> {
    let Script { step, job, workplace, inputs } = *script;
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_attributes_except(job, &OUTSIDE_THE_KEY)?;
    let secret_ids: Vec<&str> = job.secrets.iter().map(|secret| &*secret.id).collect();
    key_parts.add_attributes(&json!({ "secret": secret_ids }))?;
    // Each job has a result and a log of its own, even beside a twin.
    key_parts.add("the name", &step.name());
    inputs.add_to(&mut key_parts);
    match &workplace.site {
        Site::Image(image) => key_parts.add("the image", &image.content),
        Site::Existing(_, existing) => {
            key_parts.add("the container", &(&existing.image, &existing.env, &existing.user));
        }
    }
    if let Some(fingerprint) = fingerprint {
        key_parts.add_digest("the fingerprint", fingerprint);
    }
    Ok(key_parts)
}
