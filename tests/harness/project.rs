//! A scratch project with a store of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use super::{Engine, Registry, tool};

pub struct Project {
    scratch: TempDir,
    folder: String,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        Self { scratch, folder: String::new(), variables: Vec::new() }.nested("project")
    }

    /// Puts the project at another path in its scratch folder, before anything is written.
    pub fn nested(mut self, folder: &str) -> Self {
        self.folder = folder.to_owned();
        fs::create_dir_all(self.root()).unwrap();
        self
    }

    /// A project whose `vbake.hcl` is `definition`.
    pub fn with(definition: impl AsRef<str>) -> Self {
        let project = Self::new();
        project.write("vbake.hcl", definition.as_ref());
        project
    }

    /// Sets a variable for every later run.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Points every later run at `engine`, with a Docker configuration of its own.
    pub fn on(self, engine: &Engine) -> Self {
        self.env("DOCKER_HOST", &engine.host).with_docker_config()
    }

    pub fn logged_in(self, registry: &Registry) -> Self {
        let project = self.with_docker_config();
        fs::write(project.outside("docker/config.json"), registry.docker_config()).unwrap();
        project
    }

    fn with_docker_config(self) -> Self {
        let folder = self.outside("docker");
        fs::create_dir_all(&folder).unwrap();
        self.env("DOCKER_CONFIG", folder.to_str().unwrap())
    }

    pub fn root(&self) -> PathBuf {
        self.outside(&self.folder)
    }

    pub fn store(&self) -> PathBuf {
        self.outside("store")
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root().join(relative)
    }

    /// A scratch path beside the project.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        fs_err::read_to_string(self.path(relative)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, relative: impl AsRef<Path>) -> serde_json::Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    /// Any program, ready to run in the project. `arguments` is split as a shell would split it.
    pub fn program(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(self.root())
            .env("VBAKE_CACHE_DIR", self.store())
            .env("VBAKE_BUDGET_DIR", self.outside("budget"))
            .env("NO_COLOR", "1")
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let program = std::env::var_os("VBAKE_TEST_PROGRAM");
        self.program(program.unwrap_or(env!("CARGO_BIN_EXE_vbake").into()), arguments)
    }

    /// Runs vbake to its end.
    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs the real buildx to its end, such as with `bake --print`.
    pub fn buildx(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.program(tool("docker-buildx"), arguments))
    }
}

/// How a program ended. Its assertions chain, and show all output when they fail.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        match command.output() {
            Ok(output) => output.into(),
            Err(error) => panic!("cannot run {:?}: {error}", command.get_program()),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.text());
        self
    }

    /// Asserts that `text` is on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "`{text}` is missing from:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "`{text}` is in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}", self.text()))
    }

    fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}
