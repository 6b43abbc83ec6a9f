//! Folders that outlive a run: `caches`, and the `workdir` of an existing container.
//!
//! What an earlier run left there must not pass for an input, or for newer than one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::bakefile::Job;
use crate::digest::Digest;
use crate::engine::capture::capture;
use crate::engine::host::{Command, Container, Output, Process};
use crate::error::Problem;
use crate::files::Node;
use crate::steps::container::{FileSet, now};
use crate::steps::step::Step;

const PATHS_PER_COMMAND: usize = 200;

/// Waits for the next second of the container's clock, and prints it.
const NEXT_SECOND: &str = r#"start=$(date +%s) || exit
while now=$(date +%s) && [ "$now" = "$start" ]; do sleep 0.03 2>/dev/null || sleep 1; done
echo "$now""#;

/// Takes the lock's name and the holder's. A lock is a process that has both in its command line,
/// so it cannot outlive the job. Of two that start at once, at least one sees the other.
const LOCK: &str = r#"for other in $(grep -l "$1" /proc/[0-9]*/cmdline 2>/dev/null); do
  grep -q "$2" "$other" 2>/dev/null || ! grep -q "$1" "$other" 2>/dev/null || { echo busy; exit; }
done
echo held; read -r _
sleep 2 # until the job's processes have been killed
:"#;

/// Takes the list's name and the folders that may hold it. Prints the first that can be written
/// to, and then the list.
const READ_LIST: &str = r#"name=$1; shift
for folder; do
  [ -w "$folder" ] || continue
  printf '%s\0' "$folder"
  [ ! -f "$folder/$name" ] || cat "$folder/$name"
  exit
done"#;

const REMOVE_FILES: &str =
    r#"rm -f "$@" 2>/dev/null || for path; do [ -d "$path" ] || rm -f "$path" || exit; done"#;
const REMOVE_EMPTY_FOLDERS: &str = r#"rmdir "$@" 2>/dev/null; :"#;

/// The absolute paths that each job has copied in. A folder's ends in `/`.
type Copied = BTreeMap<String, BTreeSet<String>>;

/// The time that the inputs are to bear: later than that of any file which outlived a run, even to
/// a tool that compares whole seconds, and whatever this machine's clock says.
pub(super) async fn time_for_inputs(
    job: &Job,
    container: &dyn Container,
    sets: &[FileSet],
) -> Result<u64> {
    let keeps_files = !job.caches.is_empty()
        || job.container.is_some()
        || job.mounts.iter().any(|mount| mount.writable);
    if !keeps_files || sets.iter().all(|set| set.files.is_empty()) {
        return Ok(now());
    }
    let printed = capture(container, Command::script(NEXT_SECOND, [""; 0])).await?.stdout;
    if let Ok(seconds) = String::from_utf8_lossy(&printed).trim().parse() {
        return Ok(seconds);
    }
    // The image has no `date`.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(now())
}

/// Removes the earlier inputs that are not among `sets`. In an existing container, it first
/// takes the working folder for itself, until what it gives is dropped.
pub(super) async fn remove_old_inputs(
    step: &Step,
    job: &Job,
    container: &dyn Container,
    sets: &[FileSet],
) -> Result<Option<Process>> {
    let workdir = Path::new(container.workdir());
    let is_borrowed = job.container.is_some() && job.workdir.is_some();
    for cache in &job.caches {
        if workdir.starts_with(&cache.path) || Path::new(&cache.path).starts_with(workdir) {
            let mut paths = paths_of(sets, workdir);
            paths.retain(|path| Path::new(path).starts_with(&cache.path));
            let list = List::read(container, ".vbake-inputs", &[&cache.path]).await?;
            list.replace(step, container, paths, |other| other != step.name()).await?;
        }
    }
    if !is_borrowed {
        return Ok(None);
    }
    let id =
        Digest::of_json(&Vec::from_iter(workdir.iter().map(|part| part.to_string_lossy()))).short();
    // Outside the folder, which the job may pack as a whole.
    let name = format!(".vbake-inputs-{id}-{}", container.owner().0);
    let read = || List::read(container, &name, &["/var/tmp", "/tmp"]);
    let paths = paths_of(sets, workdir);
    if paths.is_empty() && !read().await?.copied.contains_key(step.name()) {
        return Ok(None);
    }
    let lock = lock(step, container, &format!("vbake-lock-{id}")).await?;
    // A job may go on from where one that it needs has left off.
    let earlier = step.plan().needed_by(step.name());
    read().await?.replace(step, container, paths, |other| earlier.contains(other)).await?;
    Ok(Some(lock))
}

fn paths_of(sets: &[FileSet], workdir: &Path) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    let absolute = |path: &str| workdir.join(path).to_string_lossy().into_owned();
    for (path, node) in sets.iter().flat_map(|set| set.files.iter()) {
        paths.extend(path.match_indices('/').map(|(end, _)| absolute(&path[..=end])));
        paths.insert(absolute(path) + if *node == Node::Folder { "/" } else { "" });
    }
    paths
}

async fn lock(step: &Step, container: &dyn Container, name: &str) -> Result<Process> {
    loop {
        let holder = format!("vbake-holder-{:016x}", fastrand::u64(..));
        let command = Command { stdin: true, ..Command::script(LOCK, [name, &holder]) };
        let mut process = container.spawn(command).await?;
        let answer = loop {
            match process.output.try_next().await? {
                Some(Output::Stdout(answer)) => break answer,
                Some(Output::Stderr(_)) => {}
                None => {
                    Err(Problem::unreachable("cannot lock the working folder: no answer came"))?
                }
            }
        };
        if answer.starts_with(b"h") {
            return Ok(process);
        }
        step.reporter.activity(format!("waiting for another job in `{}`", container.workdir()));
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..1000))).await;
    }
}

/// What was copied into a folder. It is kept in the container, so that it holds for every store.
struct List {
    folder: String,
    name: String,
    copied: Copied,
}

impl List {
    async fn read(container: &dyn Container, name: &str, folders: &[&str]) -> Result<Self> {
        let command = Command::script(READ_LIST, [name].iter().chain(folders).copied());
        let printed = capture(container, command).await?.success("list the earlier inputs")?;
        let printed = String::from_utf8_lossy(&printed);
        let (folder, list) = printed.split_once('\0').unwrap_or_default();
        let copied = serde_json::from_str(list).unwrap_or_default();
        Ok(Self { folder: folder.into(), name: name.into(), copied })
    }

    /// Makes `paths` those of `step`, and removes all others but those of the jobs that `stays`.
    async fn replace(
        self,
        step: &Step,
        container: &dyn Container,
        paths: BTreeSet<String>,
        stays: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut copied = self.copied.clone();
        copied.retain(|job, _| stays(job));
        copied.extend((!paths.is_empty()).then(|| (step.name().to_owned(), paths)));
        if copied == self.copied {
            return Ok(());
        }
        let is_old = |path: &&String| {
            Path::new(path).starts_with(container.workdir())
                && copied.values().all(|paths| !paths.contains(*path))
        };
        let old = BTreeSet::from_iter(self.copied.values().flatten().filter(is_old));
        let (folders, files): (Vec<_>, Vec<_>) =
            old.into_iter().rev().partition(|path| path.ends_with('/'));
        for (script, paths) in [(REMOVE_FILES, files), (REMOVE_EMPTY_FOLDERS, folders)] {
            for batch in paths.chunks(PATHS_PER_COMMAND) {
                let removal = capture(container, Command::script(script, batch.iter().copied()));
                removal.await?.success("remove the earlier inputs")?;
            }
        }
        self.write(step, container, &copied).await
    }

    async fn write(&self, step: &Step, container: &dyn Container, copied: &Copied) -> Result<()> {
        if self.folder.is_empty() {
            let problem = Problem::failed("an input that is deleted will stay in its container");
            step.reporter.warn(problem.hint("let its user write to `/var/tmp` or `/tmp` there"));
            return Ok(());
        }
        let (list, (user, group)) = (serde_json::to_vec(copied)?, container.owner());
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(list.len() as u64);
        header.set_uid(user.into());
        header.set_gid(group.into());
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_data(&mut header, &self.name, &list[..])?;
        let archive = stream::iter([Ok(archive.into_inner()?.into())]);
        container.upload(&self.folder, archive.boxed()).await
    }
}
