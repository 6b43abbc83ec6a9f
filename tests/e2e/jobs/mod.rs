//! Jobs, and the runs that they are part of.

mod anywhere;
mod caching;
mod commands;
mod compile_cache;
mod docker_only;
mod faults;
mod kept_state;
mod outputs_and_inputs;
mod scheduling;
mod stale_hits;
mod watch;

use std::path::Path;

use crate::harness::{BUSYBOX, Engine, Project};

/// A project on the modern engine, whose containers start quickest, in which `IMAGE` is busybox.
fn project(definition: &str) -> Project {
    project_on(&Engine::modern(), definition)
}

fn project_on(engine: &Engine, definition: &str) -> Project {
    Project::with(format!("IMAGE = \"{BUSYBOX}\"\n{definition}")).on(engine)
}

/// A project with the job `j`, which has these attributes beside its image.
fn job(attributes: &str) -> Project {
    project(&format!("job \"j\" {{\nimage = IMAGE\n{attributes}\n}}"))
}

/// The files below `folder`, hidden ones too, in order and joined by spaces.
fn files_in(folder: &Path) -> String {
    let mut found = Vec::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(path) = pending.pop() {
        match path.read_dir() {
            Ok(children) => pending.extend(children.map(|child| child.unwrap().path())),
            Err(_) => found.push(path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned()),
        }
    }
    found.sort();
    found.join(" ")
}

/// The names of the engine's containers for the step `name`.
fn containers(engine: &Engine, name: &str) -> String {
    let list = format!("ps --all --format '{{{{.Names}}}}' --filter label=vbake.step={name}");
    engine.docker(&list).ok().stdout
}
