//! The values of a job's secrets.

use super::step::Step;
use crate::bakefile::{Job, Secret};
use crate::engine::host;
use crate::error::Problem;

pub fn of_job(step: &Step, job: &Job) -> Result<Vec<host::Secret>, Problem> {
    let with_value = |declared: &Secret| {
        let value = declared.value(step.environment());
        let value = value.map_err(|problem| step.blame("secret", problem))?.into();
        Ok(host::Secret { id: declared.id.clone(), value })
    };
    job.secrets.iter().map(with_value).collect()
}
