//! Runs a wheel's `test`, with the wheel installed, where each of its variants was built.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::install;
use super::pack::Packed;
use super::variants::{VariantJob, merged_jobs, test_jobs, variant_job, variant_jobs};
use crate::bakefile::{Base, Job, Wheel};
use crate::digest::Digest;
use crate::error::Problem;
use crate::event::LineBuffer;
use crate::files::Tree;
use crate::steps::container::{ContainerRequest, ContainerSource, RunningContainer};
use crate::steps::container::{FileSet, run_logged, upload};
use crate::steps::secret;
use crate::steps::step::Step;
use crate::store::KeyParts;
use crate::units;

const DEFAULT_TEST: &str = include_str!("default_test.py");
const PROJECT_FOLDER: &str = "project";

pub struct Test<'a> {
    step: &'a Step,
    wheel: &'a Wheel,
    /// None if the wheel has no test.
    environments: Vec<TestEnvironment<'a>>,
    /// What `test-project` names, in its folder.
    project: Tree,
}

/// One variant's container, in which the test runs.
struct TestEnvironment<'a> {
    name: &'a str,
    job: &'a Job,
    request: ContainerRequest,
    fingerprint: Option<Digest>,
    /// The version of its torch, if the job declares one.
    torch: Option<&'a str>,
}

/// The variants that declare torch, or else all, or else the job that built the base. Then those
/// of `test-under`.
fn environments<'a>(step: &'a Step, wheel: &'a Wheel) -> Result<Vec<TestEnvironment<'a>>, Problem> {
    if !wheel.is_tested() {
        return Ok(Vec::new());
    }
    let mut jobs = merged_jobs(step, wheel)?;
    jobs.extend(variant_jobs(step, wheel)?);
    if jobs.iter().any(|variant| variant.job.variant.torch.is_some()) {
        jobs.retain(|variant| variant.job.variant.torch.is_some());
    }
    if let Some(Base::Step(name)) = wheel.base.as_ref().filter(|_| jobs.is_empty()) {
        jobs.extend(variant_job(step, name, ""));
    }
    jobs.extend(test_jobs(step, wheel));
    if jobs.is_empty() {
        let problem = Problem::invalid(
            "the wheel has a `test`, but no variant in whose image to run it",
        )
        .hint(
            "name a job in `plugins` or `test-under`, or test the wheel in a job that `needs` it",
        );
        return Err(step.blame("test", problem));
    }
    let mut seen = BTreeSet::new();
    let environment = |VariantJob { name, job, product, .. }: VariantJob<'a>| {
        let request = product.request.for_test();
        let torch = product.facts.torch.as_deref();
        TestEnvironment { name, job, request, fingerprint: product.fingerprint, torch }
    };
    Ok(jobs.into_iter().filter(|variant| seen.insert(variant.name)).map(environment).collect())
}

impl<'a> Test<'a> {
    pub fn new(step: &'a Step, wheel: &'a Wheel) -> Result<Self, Problem> {
        let mut project = Tree::default();
        if let Some(name) = &wheel.test_project {
            let placed =
                step.files_of(name).and_then(|files| project.graft(PROJECT_FOLDER, &files));
            placed.map_err(|problem| step.blame("test-project", problem))?;
        }
        Ok(Self { step, wheel, environments: environments(step, wheel)?, project })
    }

    pub async fn add_to(&self, key_parts: &mut KeyParts) -> Result<()> {
        self.environments.iter().for_each(|environment| environment.add_to(key_parts));
        if self.wheel.is_tested() && self.wheel.test.is_none() {
            key_parts.add("vbake's default test", &DEFAULT_TEST);
        }
        // An empty list is no attribute to the key, and still has dependencies installed.
        if self.wheel.tests_with_dependencies() {
            key_parts.add("whether the test has its dependencies", &true);
        }
        if !self.project.is_empty() {
            let project = self.project.clone();
            let digest = self.step.with_store(move |store| store.save_tree(&project)).await?;
            key_parts.add_digest("`test-project`", digest);
        }
        Ok(())
    }

    pub async fn run(&self, packed: &Packed) -> Result<()> {
        if self.environments.is_empty() {
            return Ok(());
        }
        self.step.enter_stage("test");
        let tests = self.environments.iter().map(async |environment| {
            let mut request = environment.request.clone();
            // They may hold the address of the index that has the dependencies.
            if self.wheel.tests_with_dependencies() {
                request.spec.secrets = secret::of_job(self.step, environment.job)?;
            }
            let values = request.spec.secrets.iter().map(|secret| &*secret.value);
            let lines = LineBuffer::masking(values)?;
            request
                .with_container(self.step, |running| {
                    self.run_in(environment, running, packed, &lines)
                })
                .await
        });
        try_join_all(tests).await.map(drop)
    }

    async fn run_in(
        &self,
        environment: &TestEnvironment<'_>,
        running: RunningContainer,
        packed: &Packed,
        lines: &LineBuffer,
    ) -> Result<()> {
        let (step, container, name) = (self.step, &*running.container, environment.name);
        let fail = |message: String| step.blame("test", Problem::failed(message));
        // The environments share one log, so each line says whose it is.
        let prefix = format!("[{name}] ");
        let run = |command| run_logged(step, container, command, lines, &prefix);

        step.reporter.activity(format!("testing under {name}"));
        let sets = [packed.files_for(name), self.project.clone()].map(FileSet::stored);
        upload(step.store(), container, sets.into()).await?;
        if run(install::install(self.wheel, packed)).await? != 0 {
            bail!(fail(format!("the wheel does not install under {name}")));
        }
        let arguments = self.arguments(environment, packed, container.workdir());
        let mut command = install::with_wheel(self.wheel, packed, arguments);
        command.env.extend(environment.variables(packed));
        let limit = environment.job.timeout.unwrap_or(Duration::MAX);
        let Ok(ended) = timeout(limit, run(command)).await else {
            let message =
                format!("its test timed out under {name} after {}", units::duration(limit));
            bail!(fail(message).hint("raise that job's `timeout`"));
        };
        let code = ended?;
        if code != 0 {
            let message = format!("its test failed under {name} with exit code {code}");
            bail!(fail(message).hint(match self.wheel.tests_with_dependencies() {
                true =>
                    "no wheel was written; if only the test needs a package, name it in \
                         `test-requires` (`--test-requires`)",
                false => "no wheel was written",
            }));
        }
        step.reporter.line(format!("{prefix}passed")).await
    }

    fn arguments(
        &self,
        environment: &TestEnvironment,
        packed: &Packed,
        workdir: &str,
    ) -> Vec<String> {
        let Some(script) = &self.wheel.test else {
            let own = packed.manifest.serving(environment.name, environment.torch);
            let libraries = own.into_iter().flat_map(|own| &own.files);
            let libraries = libraries.filter(|file| file.is_library());
            let program = ["python3", "-c", DEFAULT_TEST].map(str::to_owned);
            return program.into_iter().chain(libraries.map(|file| file.path.clone())).collect();
        };
        let script = match self.wheel.test_project {
            Some(_) => script.replace("{project}", &format!("{workdir}/{PROJECT_FOLDER}")),
            None => script.clone(),
        };
        environment.job.shell.iter().cloned().chain([script]).collect()
    }
}

impl TestEnvironment<'_> {
    fn add_to(&self, key_parts: &mut KeyParts) {
        let Job { env, user, shell, network, mounts, devices, .. } = self.job;
        if let Some(fingerprint) = self.fingerprint {
            key_parts.add_digest(format!("the fingerprint of {}", self.name), fingerprint);
        }
        let label = format!("the test's container for {}", self.name);
        let settings = (env, user, shell, network, mounts, devices);
        match &self.request.source {
            ContainerSource::Image(image) => key_parts.add(label, &(&image.content, settings)),
            ContainerSource::Existing(_, existing) => {
                key_parts.add(label, &(&existing.image, &existing.env, settings))
            }
        }
    }

    /// The loader is told only what it could not find out in this container.
    fn variables(&self, packed: &Packed) -> Vec<(String, String)> {
        let (prefix, variants) = (&packed.variable_prefix, &packed.manifest.variants);
        let mut variables = vec![("VBAKE_VARIANT".to_owned(), self.name.to_owned())];
        for (name, targets) in [("GFX", &self.job.variant.gfx), ("SM", &self.job.variant.sm)] {
            if let Some(target) = targets.first().filter(|_| self.job.devices.is_empty()) {
                variables.push((format!("{prefix}_{name}"), target.clone()));
            }
        }
        let mut own = variants.iter().filter(|variant| variant.name == self.name);
        if own.any(|own| variants.iter().any(|other| own.needs_name_beside(other))) {
            variables.push((format!("{prefix}_VARIANT"), self.name.to_owned()));
        }
        variables.retain(|(name, _)| !self.job.env.contains_key(name));
        variables
    }
}
