//! Runs a wheel's `test`, with the wheel installed, where each of its variants was built.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::pack::Packed;
use super::variants::{VariantJob, variant_job, variant_jobs};
use crate::bakefile::{Base, Job, Wheel};
use crate::digest::Digest;
use crate::engine::host::{Command, Container};
use crate::error::Problem;
use crate::event::LineBuffer;
use crate::steps::step::Step;
use crate::steps::transfer::{Parcel, run_logged, upload};
use crate::steps::workplace::{Site, Visit, Workplace};
use crate::store::Ingredients;
use crate::units;

const UNPACK: &str = include_str!("unpack.py");

/// Takes the wheel's name, and [`UNPACK`].
const INSTALL: &str = r#"
exec 2>&1
if ! command -v python3 >/dev/null; then
  mkdir site && exec unzip -q "./$1" -d site
elif python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("pip"))'; then
  export PIP_ROOT_USER_ACTION=ignore PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0
  exec python3 -m pip install --quiet --no-deps --no-index --no-compile --no-cache-dir \
    --disable-pip-version-check --target site "./$1"
else
  exec python3 -c "$2" "./$1" site
fi
"#;

/// Runs its arguments in an empty folder, where nothing can stand in for the installed wheel.
const WITH_WHEEL: &str = r#"
export VBAKE_WHEEL_DIR="$PWD/site"
export PYTHONPATH="$PWD/site${PYTHONPATH:+:$PYTHONPATH}" PATH="$PWD/site/bin:$PATH"
mkdir test && cd test && exec "$@" 2>&1
"#;

/// One place in which the test runs.
pub struct Bed<'a> {
    name: &'a str,
    job: &'a Job,
    workplace: Workplace,
    fingerprint: Option<Digest>,
}

/// The variants that declare torch, or else all, or else the job that built the base.
pub fn beds<'a>(step: &'a Step, wheel: &'a Wheel) -> Result<Vec<Bed<'a>>, Problem> {
    if wheel.test.is_none() {
        return Ok(Vec::new());
    }
    let mut jobs = variant_jobs(step, wheel)?;
    if jobs.iter().any(|variant| variant.job.variant.torch.is_some()) {
        jobs.retain(|variant| variant.job.variant.torch.is_some());
    }
    if let Some(Base::Step(name)) = wheel.base.as_ref().filter(|_| jobs.is_empty()) {
        jobs.extend(variant_job(step, name, ""));
    }
    if jobs.is_empty() {
        let problem =
            Problem::invalid("the wheel has a `test`, but no variant in whose image to run it")
                .hint("name a job in `plugins`, or test the wheel in a job that `needs` it");
        return Err(step.blame("test", problem));
    }
    let mut seen = BTreeSet::new();
    let bed = |VariantJob { name, job, product, .. }: VariantJob<'a>| {
        let workplace = product.workplace.as_ref()?.for_test();
        Some(Bed { name, job, workplace, fingerprint: product.fingerprint })
    };
    Ok(jobs.into_iter().filter(|variant| seen.insert(variant.name)).filter_map(bed).collect())
}

pub async fn run(step: &Step, command: &str, beds: &[Bed<'_>], packed: &Packed) -> Result<()> {
    step.enter_stage("test");
    let tests = beds
        .iter()
        .map(|bed| bed.workplace.enter(step, move |visit| bed.test(step, visit, command, packed)));
    try_join_all(tests).await.map(drop)
}

impl Bed<'_> {
    pub fn add_to(&self, ingredients: &mut Ingredients) {
        let Job { env, user, shell, network, mounts, devices, .. } = self.job;
        if let Some(fingerprint) = self.fingerprint {
            ingredients.add_digest(format!("the fingerprint of {}", self.name), fingerprint);
        }
        let label = format!("the test's container for {}", self.name);
        let settings = (env, user, shell, network, mounts, devices);
        match &self.workplace.site {
            Site::Image(image) => ingredients.add(label, &(&image.content, settings)),
            Site::Existing(_, existing) => {
                ingredients.add(label, &(&existing.image, &existing.env, settings))
            }
        }
    }

    async fn test(&self, step: &Step, visit: Visit, script: &str, packed: &Packed) -> Result<()> {
        let (container, name) = (&*visit.container, self.name);
        let fail = |message: String| step.blame("test", Problem::failed(message));
        step.reporter.activity(format!("testing under {name}"));
        upload(step.store(), container, vec![Parcel::stored(packed.files.clone())]).await?;
        if self.run(step, container, Command::script(INSTALL, [&packed.name, UNPACK])).await? != 0 {
            bail!(fail(format!("the wheel does not install under {name}")));
        }
        let mut command =
            Command::script(WITH_WHEEL, self.job.shell.iter().map(String::as_str).chain([script]));
        command.env = self.variables(packed);
        let limit = self.job.timeout.unwrap_or(Duration::MAX);
        let Ok(ended) = timeout(limit, self.run(step, container, command)).await else {
            let message =
                format!("its test timed out under {name} after {}", units::duration(limit));
            bail!(fail(message).hint("raise that job's `timeout`"));
        };
        let code = ended?;
        if code != 0 {
            let message = format!("its test failed under {name} with exit code {code}");
            bail!(fail(message).hint("no wheel was written"));
        }
        step.reporter.line(format!("[{name}] passed")).await
    }

    /// The loader is told only what it could not find out in this container.
    fn variables(&self, packed: &Packed) -> Vec<(String, String)> {
        let (prefix, variants) = (&packed.variable_prefix, &packed.manifest.variants);
        let mut variables = vec![("VBAKE_VARIANT".to_owned(), self.name.to_owned())];
        if let Some(gfx) = self.job.variant.gfx.first().filter(|_| self.job.devices.is_empty()) {
            variables.push((format!("{prefix}_GFX"), gfx.clone()));
        }
        let mut own = variants.iter().filter(|variant| variant.name == self.name);
        if own.any(|own| variants.iter().any(|other| own.rivals(other))) {
            variables.push((format!("{prefix}_VARIANT"), self.name.to_owned()));
        }
        variables.retain(|(name, _)| !self.job.env.contains_key(name));
        variables
    }

    /// The beds share one log, so each line says whose it is.
    async fn run(&self, step: &Step, container: &dyn Container, command: Command) -> Result<i64> {
        let prefix = format!("[{}] ", self.name);
        run_logged(step, container, command, &LineBuffer::default(), &prefix).await
    }
}
