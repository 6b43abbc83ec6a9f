//! Where a declared secret's value comes from.

use std::path::Path;

use super::step::Step;
use crate::bakefile::{Job, Secret};
use crate::engine::host;
use crate::environment::Environment;
use crate::error::Problem;
use crate::units;

/// The most that BuildKit takes.
const LARGEST: u64 = 500 << 10;

/// The file that holds it, unless a variable does.
pub fn file<'a>(secret: &'a Secret, environment: &Environment) -> Option<&'a Path> {
    let by_id = || environment.get(&secret.id).is_none().then_some(Path::new(&secret.id));
    if secret.env.is_some() { None } else { secret.src.as_deref().or_else(by_id) }
}

pub fn of_job(step: &Step, job: &Job) -> Result<Vec<host::Secret>, Problem> {
    let with_value = |declared: &Secret| {
        let value = read(declared, step.environment());
        let value = value.map_err(|problem| step.blame("secret", problem))?.into();
        Ok(host::Secret { id: declared.id.clone(), value })
    };
    job.secrets.iter().map(with_value).collect()
}

pub fn read(secret: &Secret, environment: &Environment) -> Result<Vec<u8>, Problem> {
    let refusal = |cause: String| {
        Problem::invalid(format!("cannot read the secret `{}`: {cause}", secret.id))
            .hint("give it a file as `src`, or a variable as `env`")
    };
    let Some(path) = file(secret, environment) else {
        let name = secret.env.as_deref().unwrap_or(&secret.id);
        return environment
            .get(name)
            .map(Into::into)
            .ok_or_else(|| refusal(format!("{name} is not set")));
    };
    let path = environment.working_dir().join(path);
    if path.metadata().is_ok_and(|metadata| metadata.len() > LARGEST) {
        return Err(refusal(format!("it is larger than {}", units::size(LARGEST))));
    }
    fs_err::read(path).map_err(|error| refusal(error.to_string()))
}
