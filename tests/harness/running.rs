//! A run that a test watches and disturbs, and the report that a run leaves.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Outcome, Project, unique};

/// Waits for something that must happen. The deadline is only there to end a hang.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !has_happened() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Project {
    pub fn start(&self, arguments: &str) -> Running {
        self.start_command(self.command(arguments))
    }

    pub fn start_command(&self, mut command: Command) -> Running {
        let log = self.outside(&unique("log"));
        let file = File::create(&log).unwrap();
        Running {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    /// Runs vbake with `--report`, expecting it to exit with `code`.
    #[track_caller]
    pub fn report(&self, arguments: &str, code: i32) -> Report {
        self.run(&format!("{arguments} --report report.json")).exits(code);
        self.last_report()
    }

    #[track_caller]
    pub fn last_report(&self) -> Report {
        Report(self.json("report.json"))
    }
}

impl Running {
    /// Waits until `text` is on either stream.
    #[track_caller]
    pub fn until(mut self, text: &str) -> Self {
        eventually(&format!("vbake said `{text}`"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = self.said();
            assert!(said.contains(text) || !has_ended, "`{text}` is missing from:\n{said}");
            said.contains(text)
        });
        self
    }

    pub fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        eventually("vbake ended", || self.child.try_wait().unwrap().is_some());
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: String::new(),
            stderr: self.said(),
        }
    }

    pub fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn step(&self, name: &str) -> &Value {
        self.0["steps"].get(name).unwrap_or_else(|| panic!("{name} is missing from {:#}", self.0))
    }

    #[track_caller]
    pub fn reason(&self, name: &str) -> &str {
        self.step(name)["reason"].as_str().unwrap()
    }

    /// Such as `a=built b=cached`, in the order of the names.
    pub fn statuses(&self) -> String {
        let steps = self.0["steps"].as_object().unwrap().iter();
        let mut pairs: Vec<_> =
            steps.map(|(name, step)| (name, step["status"].as_str().unwrap())).collect();
        pairs.sort_unstable();
        pairs.iter().map(|(name, status)| format!("{name}={status}")).collect::<Vec<_>>().join(" ")
    }
}
