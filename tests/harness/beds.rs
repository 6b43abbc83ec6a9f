//! The real engines, registries and tools that `scripts/beds` provides.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use super::Outcome;

/// A shell and the usual small programs. It is on every engine.
pub const BUSYBOX: &str = "localhost/vbake/busybox:1";

/// Debian 12 with g++, binutils, python3 and apt. It is on the machine's engine only.
pub const DEBIAN: &str = "localhost/vbake/debian:1";

/// The value of one of the `VBAKE_TEST_*` variables.
#[track_caller]
pub fn bed(variable: &str) -> String {
    match env::var(variable) {
        Ok(value) => value,
        Err(_) => panic!("{variable} is not set: run scripts/test, which starts the test beds"),
    }
}

/// A program from conda-forge, such as `docker-buildx`, `uv`, `twine`, `wheel` or `python3.9`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    PathBuf::from(bed("VBAKE_TEST_TOOLS")).join(name)
}

/// A name for an image, container or repository that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("vbake-test-{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

#[derive(Clone, Debug)]
pub struct Engine {
    /// As `DOCKER_HOST` takes it.
    pub host: String,
}

impl Engine {
    /// The engine that the machine runs. It shares the tests' files and loopback.
    #[track_caller]
    pub fn machine() -> Self {
        Self { host: bed("VBAKE_TEST_ENGINE") }
    }

    /// Debian 13's Docker with the containerd image store. It reaches only the two registries.
    #[track_caller]
    pub fn modern() -> Self {
        Self { host: bed("VBAKE_TEST_MODERN_ENGINE") }
    }

    /// Runs Docker's own client. `arguments` is split as a shell would split it.
    #[track_caller]
    pub fn docker(&self, arguments: &str) -> Outcome {
        let mut command = Command::new("docker");
        command.args(["--host", &self.host]).args(shlex::split(arguments).unwrap());
        Outcome::of(command.stdin(Stdio::null()))
    }
}

#[derive(Clone, Debug)]
pub struct Registry {
    /// `127.0.0.1:PORT`, over plain HTTP: the same for the tests and for every engine.
    pub address: String,
}

impl Registry {
    pub const USER: &str = "vbake";
    pub const PASSWORD: &str = "open-sesame";

    #[track_caller]
    pub fn with_password() -> Self {
        Self { address: bed("VBAKE_TEST_REGISTRY") }
    }

    #[track_caller]
    pub fn open() -> Self {
        Self { address: bed("VBAKE_TEST_OPEN_REGISTRY") }
    }

    /// A repository that no other test uses.
    pub fn repository(&self, prefix: &str) -> String {
        format!("{}/{}", self.address, unique(prefix))
    }

    /// What `docker login` would write to `config.json`.
    pub fn docker_config(&self) -> String {
        let auth = BASE64_STANDARD.encode(format!("{}:{}", Self::USER, Self::PASSWORD));
        json!({ "auths": { &self.address: { "auth": auth } } }).to_string()
    }
}
