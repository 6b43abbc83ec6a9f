//! `--watch`: runs the same command again whenever a file that it may read is saved.
//!
//! Each build is a process of its own, so it reads the definition anew, and its failure ends nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::block_on;
use super::session::INTERRUPTED;
use crate::bakefile::{Bakefile, Body, Location, NamedContext};
use crate::environment::Environment;
use crate::files::Stamp;
use crate::paths::real_path;
use crate::store::Store;
use crate::ui;

/// Set for the builds that a watcher starts.
const WATCHED: &str = "VBAKE_WATCHED";
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A large project is looked at less often, so that watching takes a tenth of a core at most.
const PAUSE_PER_SCAN: u32 = 10;

type Snapshot = BTreeMap<PathBuf, Stamp>;
type IsOutput = Box<dyn Fn(&Path) -> bool>;

struct Watched {
    roots: BTreeSet<PathBuf>,
    /// What the build itself writes.
    outputs: Vec<IsOutput>,
    /// The device and inode of the files that this process prints to.
    logs: Vec<(u64, u64)>,
}

pub fn is_watched(environment: &Environment) -> bool {
    environment.get(WATCHED).is_some()
}

/// Runs until it is interrupted.
pub fn run(
    bakefile: &Bakefile,
    definitions: &[String],
    reports: &[PathBuf],
    environment: &Environment,
) -> Result<ExitCode> {
    let watched = Watched::of(bakefile, definitions, reports, environment)?;
    block_on(async {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut terminations = signal(SignalKind::terminate())?;
        let mut stop = async || {
            tokio::select! {
                _ = interrupts.recv() => Signal::INT,
                _ = terminations.recv() => Signal::TERM,
            }
        };
        let mut files = watched.snapshot();
        loop {
            let mut build = this_command()?.spawn()?;
            let mut is_stopping = false;
            loop {
                let received = tokio::select! {
                    biased;
                    received = stop() => received,
                    status = build.wait() => break status.map(drop)?,
                };
                is_stopping = true;
                if let Some(pid) = build.id().and_then(|id| Pid::from_raw(id as i32)) {
                    let _ = kill_process(pid, received);
                }
            }
            if !is_stopping {
                ui::note("watching for changes; Ctrl-C ends it");
                tokio::select! {
                    _ = stop() => is_stopping = true,
                    () = watched.wait_for_change(&mut files) => {}
                }
            }
            if is_stopping {
                return Ok(ExitCode::from(INTERRUPTED));
            }
        }
    })
}

/// In a process group of its own, or it would get Ctrl-C twice and exit without cleaning up.
fn this_command() -> Result<Command> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    command.env(WATCHED, "1").stdin(std::process::Stdio::null()).process_group(0);
    Ok(command)
}

impl Watched {
    fn of(
        bakefile: &Bakefile,
        definitions: &[String],
        reports: &[PathBuf],
        environment: &Environment,
    ) -> Result<Self> {
        let real = |path: &Path| real_path(&environment.working_dir().join(path));
        let mut read = Vec::from_iter(definitions.iter().map(Path::new).chain([Path::new(".")]));
        let store = Store::locate(environment)?;
        let mut written = Vec::from_iter(reports.iter().chain([&store]));
        for step in bakefile.steps.values() {
            match &step.body {
                Body::Job(job) => {
                    read.push(&job.context);
                    written.extend(job.mounts.iter().filter(|it| it.writable).map(|it| &it.from));
                }
                Body::Source(source) => read.extend(source.path.as_deref()),
                Body::Target(target) => {
                    if let Location::Local(folder) = &target.context {
                        read.push(folder);
                    }
                    read.extend(target.contexts.values().filter_map(|named| match named {
                        NamedContext::Local(folder) => Some(folder.as_path()),
                        _ => None,
                    }));
                }
                Body::Wheel(_) => {}
            }
        }

        let roots = BTreeSet::from_iter(read.into_iter().map(real));
        let below =
            |folder: PathBuf| -> IsOutput { Box::new(move |path| path.starts_with(&folder)) };
        let mut outputs = Vec::from_iter(written.into_iter().map(|path| below(real(path))));
        for destination in &bakefile.paths.destinations {
            let (folder, matches) = (destination.path.clone(), destination.matcher());
            // Otherwise its outputs cannot be told from the sources among them.
            if destination.names_its_files() || !real(Path::new(".")).starts_with(&folder) {
                outputs.push(Box::new(move |path| {
                    path.strip_prefix(&folder)
                        .is_ok_and(|inside| matches(&inside.to_string_lossy()))
                }));
            }
        }
        let logs = ["/dev/stdout", "/dev/stderr"].map(std::fs::metadata).into_iter().flatten();
        Ok(Self { roots, outputs, logs: logs.map(|log| (log.dev(), log.ino())).collect() })
    }

    /// Waits until the files differ from `files`, and have then stayed as they are for a moment.
    async fn wait_for_change(&self, files: &mut Snapshot) {
        let mut changed = None;
        loop {
            let began = Instant::now();
            let before = std::mem::replace(files, self.snapshot());
            let differs = |path: &&PathBuf| before.get(*path) != files.get(*path);
            match (files.keys().chain(before.keys()).find(differs), &changed) {
                (Some(path), _) => changed = Some(path.clone()),
                (None, Some(path)) => return ui::note(&format!("\n{path:?} changed")),
                (None, None) => {}
            }
            tokio::time::sleep(SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_SCAN)).await;
        }
    }

    fn snapshot(&self) -> Snapshot {
        let (mut files, mut pending) = (Snapshot::new(), Vec::from_iter(self.roots.clone()));
        let mut folders = BTreeSet::new();
        while let Some(path) = pending.pop() {
            // A link to a file counts as that file, and one to a folder is not followed.
            let Ok(found) = path.metadata() else { continue };
            if is_tool_state(&path) || self.logs.contains(&(found.dev(), found.ino())) {
                continue;
            }
            if !found.is_dir() {
                if !self.outputs.iter().any(|is_output| is_output(&path)) {
                    files.insert(path, Stamp::of(&found));
                }
            } else if !path.is_symlink()
                && !path.join("pyvenv.cfg").exists()
                && folders.insert(path.clone())
            {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
            }
        }
        files
    }
}

/// What git, Python and editors write without being asked to save.
fn is_tool_state(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(&*name, ".git" | "__pycache__" | ".pytest_cache" | ".mypy_cache" | ".ruff_cache")
        || name.starts_with(".#")
        || [".swp", ".swx", "~"].iter().any(|ending| name.ends_with(ending))
}
