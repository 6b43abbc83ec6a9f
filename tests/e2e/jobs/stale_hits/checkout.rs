//! A project whose sources the test knows, random edits to it, and the check of its outputs.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::definition::{Definition, Files, POISON, SECRETS, dockerfile};
use crate::harness::{Engine, Outcome, Project};
use crate::jobs::files_in;

const UNZIP: &str = "import json, sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
print(json.dumps({n: wheel.read(n).decode() for n in wheel.namelist() if n.startswith('pkg/')}))";

pub struct Checkout {
    pub project: Project,
    pub definition: Definition,
    sources: Files,
}

impl Checkout {
    pub fn new(engine: &Engine, definition: Definition) -> Self {
        let mut checkout =
            Self { project: Project::new().on(engine), definition, sources: Files::new() };
        let fixed = "a/f x/f y/f z/f top/here env/baked tools/cc pkg/__init__.py";
        for (number, path) in (1000..).zip(fixed.split(' ').chain(SECRETS)) {
            checkout.put(path, number.to_string());
        }
        checkout.put("pyproject.toml", "[project]\nname = 'pkg'\nversion = '1'".into());
        checkout.put("top/Dockerfile", dockerfile("here", 1000));
        checkout
    }

    /// Every source has one time, and all that are edited have one size.
    fn put(&mut self, path: &str, content: String) {
        self.project.write(path, &content);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        File::open(self.project.path(path)).unwrap().set_modified(time).unwrap();
        self.sources.insert(path.into(), content);
    }

    /// Makes one edit, and says which.
    pub fn edit(&mut self, random: &mut Rng) -> String {
        // Few values, so that earlier states and their stored results come back.
        let number = random.u32(1000..1003);
        let is_plain = |path: &&String| !path.ends_with(".toml") && !path.ends_with("Dockerfile");
        let plain = Vec::from_iter(self.sources.keys().filter(is_plain).cloned());
        let optional = format!(
            "{}/{}",
            random.choice(["a", "x", "y", "pkg"]).unwrap(),
            random.choice(["m", "n", "d/m"]).unwrap()
        );
        if self.sources["a/f"] == POISON || self.sources["top/Dockerfile"].contains("gone") {
            self.put("a/f", number.to_string());
            self.put("top/Dockerfile", dockerfile("here", number));
        }
        match random.u8(..12) {
            0..4 => {
                let path = random.choice(plain).unwrap();
                self.put(&path, number.to_string());
                format!("rewrite {path}")
            }
            4..7 => {
                let Some(content) = self.sources.remove(&optional) else {
                    self.put(&optional, number.to_string());
                    return format!("add {optional}");
                };
                if random.bool() {
                    fs::remove_file(self.project.path(&optional)).unwrap();
                    return format!("remove {optional}");
                }
                fs::rename(self.project.path(&optional), self.project.path("a/m")).unwrap();
                self.sources.insert("a/m".into(), content);
                format!("rename {optional}")
            }
            7 => {
                for (from, to) in [("y", "spare"), ("z", "y"), ("spare", "z")] {
                    fs::rename(self.project.path(from), self.project.path(to)).unwrap();
                    let moved = |(path, content): (String, String)| match path.split_once('/') {
                        Some((folder, rest)) if folder == from => (format!("{to}/{rest}"), content),
                        _ => (path, content),
                    };
                    self.sources =
                        std::mem::take(&mut self.sources).into_iter().map(moved).collect();
                }
                "swap two folders".into()
            }
            8 => {
                self.put("top/Dockerfile", dockerfile("here", number));
                "rewrite the Dockerfile".into()
            }
            9 => {
                self.put("a/f", POISON.into());
                self.put("top/Dockerfile", dockerfile("gone", number));
                "break the jobs and the target".into()
            }
            _ => {
                self.definition.vary(random);
                "vary a job".into()
            }
        }
    }

    /// Removes all that is not a source, as `git clean` would.
    pub fn clean(&self) {
        for path in files_in(&self.project.root()).split(' ') {
            if !self.sources.contains_key(path) {
                fs::remove_file(self.project.path(path)).unwrap();
            }
        }
    }

    /// Writes the definition, and gives the arguments that build `steps`.
    pub fn arguments(&self, command: &str, steps: &[String]) -> String {
        self.project.write("vbake.hcl", self.definition.text());
        format!("{command} --progress plain --allow buildx.local.delete {}", steps.join(" "))
    }

    pub fn steps(&self) -> Vec<String> {
        let jobs = self.definition.jobs.iter().map(|job| job.name.clone());
        jobs.chain(["top".into(), "wheel".into()]).collect()
    }

    /// The files that a clean build of `step` writes, or nothing if it fails.
    pub fn expected(&self, step: &str) -> Option<Files> {
        let (definition, sources) = (&self.definition, &self.sources);
        match definition.jobs.iter().position(|job| job.name == step) {
            Some(position) => Some([(step.into(), definition.artifact(position, sources)?)].into()),
            None if step == "top" => definition.export(sources),
            None => definition.package(sources),
        }
    }

    pub fn found(&self, step: &str) -> Files {
        let project = &self.project;
        match self.definition.jobs.iter().find(|job| job.name == step) {
            Some(job) => [(step.into(), project.read(job.output()))].into(),
            None if step == "top" => {
                let read = |path: &str| (path.into(), project.read(format!("export/{path}")));
                files_in(&project.path("export")).split(' ').map(read).collect()
            }
            None => {
                let mut unzip = project.program("python3", "-I -S -c");
                let listed = Outcome::of(unzip.args([UNZIP, "dist/pkg-1-py3-none-any.whl"]));
                serde_json::from_value(listed.ok().json()).unwrap()
            }
        }
    }
}
