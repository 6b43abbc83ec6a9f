//! Targets, built on real engines and compared with real buildx.

mod attributes;
mod builders;
mod contexts;
mod copies;
mod differential;
mod frontends;
mod logs;
mod outputs;
mod plugin;
mod registries;
mod remote;
mod scheduling;
mod tokens;
mod unchanged;
mod window;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{BUSYBOX, Engine, Project, unique};

fn both_engines() -> [Engine; 2] {
    [Engine::machine(), Engine::modern()]
}

/// A project on `engine`. In its files, `BUSYBOX` stands for that image, and `SALT` for a word
/// that keeps its builds out of every other test's cache.
fn project(engine: &Engine, files: &[(&str, &str)]) -> Project {
    let (project, salt) = (Project::new().on(engine), unique("salt"));
    for (path, content) in files {
        project.write(path, content.replace("BUSYBOX", BUSYBOX).replace("SALT", &salt));
    }
    project
}

/// A Dockerfile whose result is the folder `/out` after `script` has run there.
fn running(script: &str) -> String {
    format!(
        "FROM BUSYBOX AS work\nWORKDIR /out\nARG salt=SALT\nRUN {script}\nFROM scratch\nCOPY --from=work /out /\n"
    )
}

/// Every entry below `root`, with its mode, its number of names and its content.
fn tree(root: &Path) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        for path in fs_err::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let found = path.symlink_metadata().unwrap();
            let content = if found.is_dir() {
                pending.push(path.clone());
                String::new()
            } else if found.is_symlink() {
                format!("-> {:?}", path.read_link().unwrap())
            } else {
                format!("x{} {}", found.nlink(), fs::read(&path).unwrap().escape_ascii())
            };
            let name = path.strip_prefix(root).unwrap().as_os_str().as_encoded_bytes();
            entries
                .insert(name.escape_ascii().to_string(), format!("{:o} {content}", found.mode()));
        }
    }
    entries
}

fn names(root: &Path) -> String {
    Vec::from_iter(tree(root).into_keys()).join(" ")
}

/// What `command` prints for a small `input`.
fn piped(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().stdout
}

/// A name for an image, which is removed with it.
struct Tag {
    engine: Engine,
    name: String,
}

impl Tag {
    fn new(engine: &Engine) -> Self {
        Self::named(engine, format!("localhost/{}:1", unique("image")))
    }

    fn named(engine: &Engine, name: String) -> Self {
        Self { engine: engine.clone(), name }
    }

    #[track_caller]
    fn inspect(&self) -> Value {
        self.engine.docker(&format!("image inspect {}", self.name)).ok().json()[0].take()
    }

    fn remove(&self) {
        self.engine.docker(&format!("image rm {}", self.name));
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        self.remove();
    }
}
