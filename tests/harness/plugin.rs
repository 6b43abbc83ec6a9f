//! The real `docker` and Compose, with vbake or the real buildx as their only `docker-buildx`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use super::{Outcome, Project, tool};

impl Project {
    /// Installs vbake in the project's own Docker configuration, with no buildx to fall back on.
    pub fn with_plugin(self) -> Self {
        let folder = self.outside("docker");
        let project = self.env("DOCKER_CONFIG", folder.to_str().unwrap()).env("VBAKE_BUILDX", "");
        project.run("plugin install").ok();
        project
    }

    pub fn plugin(&self) -> PathBuf {
        self.outside("docker/cli-plugins/docker-buildx")
    }

    /// Puts the real buildx in the link's place, until vbake is installed again.
    pub fn switch_to_buildx(&self) {
        fs::remove_file(self.plugin()).unwrap();
        // conda-forge's build calls itself v0.0.0, which Compose refuses.
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = docker-cli-plugin-metadata ] || exec {buildx:?} \"$@\"\n\
             {buildx:?} \"$1\" | sed s/v0.0.0+unknown/v0.34.1/",
            buildx = tool("docker-buildx")
        );
        // Written by another process, as a file that this one had open could not be run at once.
        let mut install = self.program("sh", r#"-c 'printf %s "$1" >"$0"; chmod +x "$0"'"#);
        Outcome::of(install.arg(self.plugin()).arg(script)).ok();
    }

    pub fn docker_command(&self, arguments: &str) -> Command {
        let compose = tool("docker-compose").canonicalize().unwrap();
        let link = self.plugin().with_file_name("docker-compose");
        if !link.exists() {
            symlink(&compose, link).unwrap();
        }
        // It is not among the tools, as those come before the machine's own on the PATH.
        self.program(compose.with_file_name("docker"), arguments)
    }

    #[track_caller]
    pub fn docker(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.docker_command(arguments))
    }

    /// What `observe` gives with vbake as the plugin, which must equal what it gives with buildx.
    #[track_caller]
    pub fn as_with_buildx<T: PartialEq + std::fmt::Debug>(&self, observe: impl Fn() -> T) -> T {
        let ours = observe();
        self.switch_to_buildx();
        let theirs = observe();
        self.run("plugin install").ok();
        assert_eq!(ours, theirs, "vbake is on the left");
        ours
    }
}
