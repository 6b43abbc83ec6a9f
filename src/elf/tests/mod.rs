//! Tests on the output of real compilers and linkers.

// Some helpers serve only the tests that need LLVM.
#![cfg_attr(not(feature = "toolchain-tests"), allow(dead_code, unused_imports))]

mod edits;
#[cfg(feature = "toolchain-tests")]
mod gpu;
mod malformed;

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use super::{Binary, HostCode};

/// A folder in which to compile.
struct BuildFolder(TempDir);

impl BuildFolder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// What `script` prints on either stream.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let script = format!("exec 2>&1\nPATH=/usr/lib/llvm-22/bin:$PATH\n{script}");
        let output =
            Command::new("sh").args(["-ec", &script]).current_dir(&self.0).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{script}\n{printed}");
        printed
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn open(&self, name: &str) -> File {
        File::options().read(true).write(true).open(self.0.path().join(name)).unwrap()
    }

    #[track_caller]
    fn inspect(&self, name: &str) -> Binary {
        Binary::inspect(&self.open(name)).unwrap().unwrap()
    }

    #[track_caller]
    fn host(&self, name: &str) -> HostCode {
        self.inspect(name).host.unwrap()
    }

    #[track_caller]
    fn refusal(&self, name: &str) -> String {
        format!("{:#}", Binary::inspect_named(&self.open(name), name).unwrap_err())
    }
}
