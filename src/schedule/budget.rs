//! Shares each engine's cores and memory with the other vbake processes on this machine.
//!
//! A process keeps one locked file for each engine in a common folder, which says what it holds
//! there and what it waits for. A file that nobody has locked is a dead process's.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::demand::Resources;
use crate::digest::Digest;

/// Holds the version of the files' format.
const SUFFIX: &str = ".share-1";
/// Every record is padded to this, so that one write replaces the last.
const RECORD_LEN: usize = 512;
/// A process that is stopped, as by Ctrl-Z, loses the folder's lock and its turn after this long.
const STALL: Duration = Duration::from_secs(2);

/// What one process has on one engine.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Share {
    held: Resources,
    waiting: Option<Waiting>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Waiting {
    need: Resources,
    since: SystemTime,
    renewed: SystemTime,
}

struct Engine {
    /// How the names of all its files begin.
    prefix: String,
    file: NamedTempFile,
    written: Share,
}

pub struct Budget {
    folder: PathBuf,
    /// By host. One that no other process can be known to use has none.
    engines: Vec<Option<Engine>>,
    /// Since when this process has waited without starting anything.
    waiting_since: Option<SystemTime>,
}

impl Budget {
    /// Joins the processes that use `folder`. `engines` has what identifies each host's engine.
    pub fn join(folder: &Path, engines: &[Option<&str>]) -> io::Result<Self> {
        if !folder.exists() {
            fs_err::create_dir_all(folder)?;
            // As `/tmp` is. This fails only if another user has just made the folder.
            let _ = fs_err::set_permissions(folder, Permissions::from_mode(0o1777));
        }
        let mut budget = Self { folder: folder.into(), engines: Vec::new(), waiting_since: None };
        let _alone = budget.lock();
        let join = |identity: &str| {
            let prefix = format!("{}-", Digest::of(identity).short());
            let file =
                tempfile::Builder::new().prefix(&prefix).suffix(SUFFIX).tempfile_in(folder)?;
            file.as_file().lock()?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            Ok(Engine { prefix, file, written: Share::default() })
        };
        budget.engines =
            engines.iter().map(|id| id.map(join).transpose()).collect::<io::Result<_>>()?;
        Ok(budget)
    }

    /// Keeps the other processes from taking anything until the result is dropped.
    pub(super) fn lock(&self) -> Option<File> {
        let (folder, began) = (File::open(&self.folder).ok()?, Instant::now());
        while folder.try_lock().is_err() && began.elapsed() < STALL {
            std::thread::sleep(Duration::from_millis(1));
        }
        Some(folder)
    }

    /// For each host, what the others hold, and what those that have waited longer need next.
    pub(super) fn taken(&self) -> Vec<Resources> {
        let mut taken = vec![Resources::default(); self.engines.len()];
        let now = SystemTime::now();
        let is_ahead = |other: &Waiting| {
            other.since < self.waiting_since.unwrap_or(now)
                && now.duration_since(other.renewed).is_ok_and(|age| age < STALL)
        };
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let mut own = self.engines.iter().flatten();
            if !name.ends_with(SUFFIX) || own.any(|engine| engine.file.path().ends_with(&name)) {
                continue;
            }
            let Some(share) = read(&path) else { continue };
            let next = share.waiting.filter(is_ahead).map(|waiting| waiting.need);
            for (engine, sum) in self.engines.iter().zip(&mut taken) {
                if engine.as_ref().is_some_and(|engine| name.starts_with(&engine.prefix)) {
                    *sum = *sum + share.held + next.unwrap_or_default();
                }
            }
        }
        taken
    }

    /// Tells the others what this process holds and needs next on each host. One that
    /// `has_started` something goes to the back of the queue.
    pub(super) fn publish(&mut self, hosts: &[(Resources, Option<Resources>)], has_started: bool) {
        let now = SystemTime::now();
        let since = self.waiting_since.filter(|_| !has_started).unwrap_or(now);
        self.waiting_since = hosts.iter().any(|(_, need)| need.is_some()).then_some(since);
        for (engine, &(held, need)) in self.engines.iter_mut().zip(hosts) {
            let waiting = need.map(|need| Waiting { need, since, renewed: now });
            let share = Share { held, waiting };
            let Some(engine) = engine.as_mut().filter(|engine| engine.written != share) else {
                continue;
            };
            let record = format!("{:RECORD_LEN$}", serde_json::json!(share).to_string());
            // A full disk is no reason to stop a build. The next change tries again.
            if engine.file.as_file().write_all_at(record.as_bytes(), 0).is_ok() {
                engine.written = share;
            }
        }
    }
}

/// The share in a living process's file. A dead one's file is removed.
fn read(path: &Path) -> Option<Share> {
    // Any user may have put anything there.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    if file.try_lock_shared().is_ok() {
        let _ = std::fs::remove_file(path);
        return None;
    }
    serde_json::from_reader(io::BufReader::new(file.take(RECORD_LEN as u64))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Resources = Resources { millicores: 1000, memory: 1 << 30 };
    const NONE: Resources = Resources { millicores: 0, memory: 0 };

    #[test]
    fn a_share_counts_on_its_own_engine_while_its_process_lives() {
        let folder = tempfile::tempdir().unwrap();
        let mut first = Budget::join(folder.path(), &[Some("a")]).unwrap();
        let second = Budget::join(folder.path(), &[Some("b"), None, Some("a")]).unwrap();
        first.publish(&[(ONE, None)], true);
        assert_eq!((first.taken(), second.taken()), (vec![NONE], vec![NONE, NONE, ONE]));

        let (file, path) = first.engines.remove(0).unwrap().file.keep().unwrap();
        file.unlock().unwrap();
        assert_eq!(second.taken(), [NONE; 3]);
        assert!(!path.exists());
    }

    #[test]
    fn processes_take_turns() {
        let folder = tempfile::tempdir().unwrap();
        let [mut first, mut second] =
            [(); 2].map(|()| Budget::join(folder.path(), &[Some("a")]).unwrap());
        first.publish(&[(NONE, Some(ONE))], false);
        second.publish(&[(NONE, Some(ONE))], false);
        assert_eq!([first.taken(), second.taken()], [[NONE], [ONE]]);
        first.publish(&[(NONE, Some(ONE))], true);
        assert_eq!([first.taken(), second.taken()], [[ONE], [NONE]]);
    }
}
