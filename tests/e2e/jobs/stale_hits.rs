//! Random edits, each followed by a cached build that must equal one from an empty store.

mod checkout;
mod definition;
mod model;

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use fastrand::Rng;

use super::{files_in, project};
use crate::harness::{BUSYBOX, Engine, Outcome, Project, unique};

#[derive(Clone, Copy, Debug)]
enum Edit {
    /// New bytes under the old size and modification time.
    Rewrite,
    /// The same, once vbake has come to trust the file's times.
    RewriteSettled,
    Mode,
    Rename,
    Link,
    Folder,
    Swap,
    Variable,
    Image,
}

const EDITS: [Edit; 9] = {
    use Edit::*;
    [Rewrite, RewriteSettled, Mode, Rename, Link, Folder, Swap, Variable, Image]
};

/// A job whose artifact describes everything that it can see.
const WITNESS: &str = r#"
variable "TEXT" { default = "0" }
variable "TAG" {}
job "j" {
  image  = TAG
  inputs = ["src"]
  env    = { TEXT = TEXT }
  run    = <<-END
    { echo $TEXT $BAKED; find src | sort | xargs stat -c '%N %a %F'; find src -type f | sort | xargs md5sum; } >seen
  END
  artifacts = ["seen"]
}"#;

struct Subject {
    project: Project,
    image: String,
    text: u32,
    random: Rng,
}

impl Subject {
    fn edit(&mut self, kind: Edit) {
        let files = files_in(&self.project.path("src"));
        let files = files.split(' ').map(|name| self.project.path("src").join(name));
        let files: Vec<_> = files.filter(|path| !path.is_symlink()).collect();
        let file = self.random.choice(files).unwrap();
        let (metadata, number) = (file.metadata().unwrap(), self.random.u32(1000..10_000));
        let (fresh, link) =
            (self.project.path(format!("src/{number}")), self.project.path("src/link"));
        match kind {
            Edit::Rewrite | Edit::RewriteSettled => {
                if matches!(kind, Edit::RewriteSettled) {
                    std::thread::sleep(Duration::from_millis(2100));
                }
                self.build("");
                fs::write(&file, number.to_string()).unwrap();
                File::open(&file).unwrap().set_modified(metadata.modified().unwrap()).unwrap();
            }
            Edit::Mode => {
                let mode = metadata.permissions().mode() ^ 0o111;
                fs::set_permissions(file, PermissionsExt::from_mode(mode)).unwrap();
            }
            Edit::Rename => fs::rename(file, fresh).unwrap(),
            Edit::Link => {
                let _ = fs::remove_file(&link);
                symlink(number.to_string(), link).unwrap();
            }
            Edit::Folder => fs::create_dir(fresh).unwrap(),
            Edit::Swap => {
                let other = self.project.path("src/kept/other");
                fs::rename(&file, &fresh).unwrap();
                let _ = fs::rename(&other, &file);
                fs::rename(fresh, other).unwrap();
            }
            Edit::Variable => self.text = self.random.u32(..3),
            Edit::Image => self.bake_image(number),
        }
    }

    fn bake_image(&self, number: u32) {
        let (engine, name) = (Engine::modern(), unique("mould"));
        engine.docker(&format!("create --name {name} {BUSYBOX} sh")).ok();
        engine.docker(&format!("commit --change 'ENV BAKED={number}' {name} {}", self.image)).ok();
        engine.docker(&format!("rm {name}")).ok();
    }

    /// What the job saw, by the store with this suffix.
    fn build(&self, store: &str) -> String {
        let arguments = format!("matrix --var TEXT={} --var TAG={}", self.text, self.image);
        let store = self.project.outside(&format!("store{store}"));
        Outcome::of(self.project.command(&arguments).env("VBAKE_CACHE_DIR", store)).ok();
        self.project.read("out/j/seen")
    }
}

#[test]
fn no_edit_gets_a_stale_result() {
    let rounds = std::env::var("VBAKE_EDIT_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let image = format!("localhost/{}", unique("edited"));
    let mut subject =
        Subject { project: project(WITNESS), image, text: 0, random: Rng::with_seed(7) };
    subject
        .project
        .write("src/a", "1111")
        .write("src/kept/b", "2222")
        .write("src/kept/other", "3333");
    subject.bake_image(0);
    subject.build("");

    let mut kinds = EDITS.repeat(rounds);
    subject.random.shuffle(&mut kinds);
    for (count, kind) in kinds.into_iter().enumerate() {
        subject.edit(kind);
        assert_eq!(
            subject.build(""),
            subject.build(&count.to_string()),
            "edit {count}, of kind {kind:?}"
        );
    }
    Engine::modern().docker(&format!("rmi {}", subject.image)).ok();
}
