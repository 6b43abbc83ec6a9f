//! Patches against GNU patch, and archives and patches against damage.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use tempfile::TempDir;

use super::archive;
use super::shape::Shape;
use crate::error::Problem;
use crate::files::{KnownFiles, Listing, Selection, Tree};
use crate::fuzz;
use crate::patch;
use crate::store::Store;

struct Bench {
    scratch: TempDir,
    store: Store,
}

impl Bench {
    fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        Self { store: Store::open(&scratch.path().join("store")).unwrap(), scratch }
    }

    fn sh(&self, script: &str) -> bool {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.scratch.path());
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap().status.success()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        crate::atomic::write(&self.scratch.path().join(name), content).unwrap();
    }

    fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs_err::read(self.scratch.path().join(name)).unwrap()
    }

    fn tree(&self, folder: &str) -> Tree {
        let listing = Listing::of(&self.scratch.path().join(folder), &Selection::default());
        let tree = listing.unwrap().hash(&mut KnownFiles::default()).unwrap();
        for (path, _) in tree.files() {
            self.store.put(&self.read(Path::new(folder).join(path))[..], false).unwrap();
        }
        Shape::Tree { strip: 0 }.strip(tree).unwrap()
    }

    fn patched(&self, mut tree: Tree, patch: &[u8]) -> Result<Tree, Problem> {
        let patch = self.store.put(patch, false).unwrap();
        let outcome = patch::apply(&self.store, &mut tree, "x.patch", &patch);
        outcome.map(|_| tree).map_err(|error| Problem::flatten(&error))
    }

    fn unpacked(&self, archive: &[u8]) -> Result<Tree, String> {
        let archive = self.store.put(archive, false).unwrap();
        let tree = archive::unpack(&self.store, &archive).map_err(|error| format!("{error:#}"))?;
        Ok(Shape::Tree { strip: 0 }.strip(tree).unwrap())
    }
}

/// Few distinct lines, so that a hunk often fits in several places.
fn edit(rng: &mut Rng, lines: &[String], edits: usize) -> Vec<String> {
    let mut lines = lines.to_vec();
    for _ in 0..edits {
        let at = rng.usize(..=lines.len());
        let end = (at + rng.usize(..2)).min(lines.len());
        let added: Vec<_> =
            (0..rng.usize(..4)).map(|_| format!("{}\n", rng.char('a'..='f'))).collect();
        lines.splice(at..end, added);
    }
    lines
}

#[test]
fn drifted_files_are_patched_or_refused_as_gnu_patch_does() {
    let bench = Bench::new();
    let mut outcomes = [0, 0];
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let old = edit(rng, &["z\n".into()], 25);
        let (edits, drift) = (rng.usize(1..5), rng.usize(..4));
        let versions = [("b", edit(rng, &old, edits)), ("c", edit(rng, &old, drift)), ("a", old)];
        let context = rng.choice([0, 1, 2, 3, 3, 3]).unwrap();
        let ends_in_newline = rng.u8(..6) > 0;
        for (folder, lines) in versions {
            let text = lines.concat();
            // With no context left to match, GNU patch runs an unfinished line into the next.
            let has_newline = context < 3 || ends_in_newline == (rng.u8(..10) > 0);
            bench.write(&format!("{folder}/f"), if has_newline { &text } else { text.trim_end() });
        }
        if bench.sh(&format!("diff -U{context} a/f b/f >x.patch")) {
            continue;
        }
        let ours = bench.patched(bench.tree("c"), &bench.read("x.patch")).ok();
        let applies =
            bench.sh("patch -p1 -d c --forward --batch -r - --no-backup-if-mismatch <x.patch");
        assert_eq!(ours, applies.then(|| bench.tree("c")), "seed {seed}");
        outcomes[usize::from(applies)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 40), "{outcomes:?}");
}

const TWO_VERSIONS: &str = r#"
    mkdir -p a/sub a/gone
    seq 100 >a/sub/edited; seq 200 300 >a/moved; seq 400 500 >a/copied; echo x >a/gone/file
    echo x >a/tool; echo x >'a/with space'; echo x >a/é; printf 'x\r\n' >a/dos; printf x >a/cut
    cp -r a b; cd b
    rm -r gone; mkdir new; echo y >new/file; mv moved sub/arrived; echo 301 >>sub/arrived
    cp copied twin; sed -i s/450/changed/ copied; sed -i '5d; s/^90$/-- ninety/' sub/edited
    echo y >'with space'; echo y >é; printf 'y\r\n' >dos; printf y >cut
"#;

fn git_patch(bench: &Bench) -> Vec<u8> {
    assert!(bench.sh(TWO_VERSIONS));
    assert!(bench.sh(
        "chmod +x b/tool; : >b/empty; ln -s tool b/link; git init -q --bare repo; export GIT_DIR=$PWD/repo
        for side in a b; do
          git --work-tree=$side add -A
          git --work-tree=$side -c user.name=x -c user.email=x commit -qm $side
        done
        git format-patch -1 -C --stdout >x.patch"
    ));
    bench.read("x.patch")
}

#[test]
fn a_git_patch_renames_copies_creates_deletes_and_sets_modes() {
    let bench = Bench::new();
    let patch = git_patch(&bench);
    assert_eq!(bench.patched(bench.tree("a"), &patch).unwrap(), bench.tree("b"));
}

#[test]
fn a_patch_means_the_same_however_it_was_saved() {
    let bench = Bench::new();
    assert!(bench.sh(TWO_VERSIONS) && bench.sh("rm a/dos b/dos; ! diff -ruN a b >x.patch"));
    let patch = String::from_utf8(bench.read("x.patch")).unwrap();
    let (crlf, bom) = (patch.replace('\n', "\r\n"), format!("\u{feff}{patch}"));
    for saved in [&patch, &crlf, &bom, patch.trim_end()] {
        assert_eq!(bench.patched(bench.tree("a"), saved.as_bytes()).unwrap(), bench.tree("b"));
    }
}

#[test]
fn a_bad_patch_is_refused_at_its_line() {
    let bench = Bench::new();
    bench.write("a/f", "one\ntwo\n");
    let names = "--- a/f\n+++ b/f\n";
    for (patch, line, message) in [
        ("some words\n".into(), 1, "it holds no unified diff"),
        (format!("{names}@@ -1 +1 @@\n-three\n+four\n"), 3, "this hunk fits nowhere in `f`"),
        (format!("{names}@@ -1 +1 @@\n-zero\n+one\n"), 3, "`f` already has this change"),
        (format!("{names}@@ -1,9 +1,2 @@\n-one\n"), 4, "the patch ends in the middle of a hunk"),
        (
            "--- /dev/null\n+++ b/../f\n@@ -0,0 +1 @@\n+x\n".into(),
            2,
            "`../f` leads out of the source",
        ),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+x\n".into(), 1, "the source already has `f`"),
        (
            "--- /dev/null\n+++ b/f/g\n@@ -0,0 +1 @@\n+x\n".into(),
            1,
            "`f` would be both a file and a folder",
        ),
        ("--- a/g\n+++ b/g\n@@ -1 +1 @@\n-a\n+b\n".into(), 1, "the source has no file `g`"),
        (
            "--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n".into(),
            1,
            "`f` holds more than the patch deletes",
        ),
        ("diff --git a/f b/f\nGIT binary patch\n".into(), 2, "a patch cannot change a binary file"),
        ("diff --git a/f b/f\nnew mode +x\n".into(), 2, "a mode must be a number such as 100755"),
        (
            format!("{names}@@ -1 +1 @@\n-one \n+x\n"),
            3,
            "this hunk fits nowhere in `f`, as its spaces or tabs differ",
        ),
        (
            format!("{names}@@ -1 +1 @@\n\x1b[31m-one\n+x\n"),
            4,
            "this line has a terminal's colour codes",
        ),
        (names.replace('\n', "\r"), 1, "the lines end in CR, and must end in LF or CRLF"),
    ] {
        let patch: String = patch;
        let problem = bench.patched(bench.tree("a"), patch.as_bytes()).unwrap_err();
        assert_eq!(problem.message, format!("in `x.patch`, {message}"));
        assert_eq!(problem.place.unwrap().line(), line, "{message}");
    }
}

#[test]
fn a_patch_that_powershell_saved_is_named() {
    let units = "\u{feff}--- a/f\r\n+++ b/f\r\n".encode_utf16();
    let patch: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
    let problem = Bench::new().patched(Tree::default(), &patch).unwrap_err();
    assert_eq!(problem.message, "in `x.patch`, the text is UTF-16, and must be UTF-8");
}

#[test]
fn a_space_after_a_mode_does_not_lose_it() {
    let bench = Bench::new();
    bench.write("a/f", "");
    let tree = bench.patched(bench.tree("a"), b"diff --git a/f b/f\nnew mode 100755 \n").unwrap();
    assert!(tree.files().next().unwrap().1.executable);
}

#[test]
fn a_change_that_its_hunk_does_not_count_is_a_warning() {
    let bench = Bench::new();
    let warned_lines = |end: &str| -> Vec<usize> {
        let patch = format!("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+one\n{end}");
        let patch = bench.store.put(patch.as_bytes(), false).unwrap();
        let warnings = patch::apply(&bench.store, &mut Tree::default(), "x.patch", &patch).unwrap();
        warnings.into_iter().map(|warning| warning.place.unwrap().line()).collect()
    };
    assert_eq!(warned_lines("+two\n"), [5]);
    assert!(warned_lines("-- \n2.39.5\n").is_empty());
}

const ARCHIVES: [&str; 6] = ["x.tar", "x.tar.gz", "x.tar.xz", "x.tar.bz2", "x.tar.zst", "x.zip"];

fn archives(bench: &Bench) -> [Vec<u8>; 6] {
    assert!(bench.sh(
        r#"mkdir -p a/empty a/sub; cd a
        seq 300 >sub/é; echo x >tool; chmod +x tool; ln tool hard; ln -s sub/é link; echo x >$(seq -s_ 60)
        tar --format=pax --pax-option=comment=x -cf ../x.tar .
        for kind in gz xz bz2 zst; do tar -caf ../x.tar.$kind .; done
        zip -qry ../x.zip ."#
    ));
    ARCHIVES.map(|name| bench.read(name))
}

#[test]
fn every_format_unpacks_to_the_folder_that_was_packed_and_none_when_cut_short() {
    let bench = Bench::new();
    for (archive, name) in archives(&bench).iter().zip(ARCHIVES) {
        assert_eq!(bench.unpacked(archive), Ok(bench.tree("a")), "{name}");
        let cut = if name == "x.tar" { 2100 } else { archive.len() - 3 };
        assert!(bench.unpacked(&archive[..cut]).is_err(), "{name}");
    }
}

#[test]
fn a_hostile_archive_is_refused() {
    use tar::EntryType::{Char, GNULongName, Link, Regular, Symlink};
    let bench = Bench::new();
    let refusal = |entries: &[(&str, tar::EntryType, u64)]| {
        let mut archive = Vec::new();
        for &(name, kind, size) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_mode(0o644);
            header.set_link_name("elsewhere").unwrap();
            header.set_cksum();
            archive.extend(header.as_bytes());
        }
        archive.resize(
            if entries.iter().any(|entry| entry.1 == GNULongName) { 17 << 20 } else { 4096 },
            0,
        );
        bench.unpacked(&archive).unwrap_err()
    };
    assert_eq!(refusal(&[("../up", Regular, 0)]), "`../up` leads out of the archive");
    assert_eq!(refusal(&[("/top", Regular, 0)]), "`/top` leads out of the archive");
    assert_eq!(
        refusal(&[("a", Symlink, 0), ("a/b", Regular, 0)]),
        "`a` would be both a file and a folder"
    );
    assert_eq!(refusal(&[("a", Link, 0)]), "`a` is a hard link to a missing file");
    assert_eq!(refusal(&[("a", Char, 0)]), "`a` is not a file, folder or link");
    assert_eq!(refusal(&[("a", Regular, 65 << 30)]), "it unpacks to over 64.0 GiB, the limit");
    assert_eq!(
        refusal(&[("a", Regular, 0), ("b", GNULongName, 1 << 40)]),
        "it has over 16.0 MiB of headers"
    );
    assert_eq!(bench.unpacked(b"<html>").unwrap_err(), "it is not a whole tar or zip archive");
}

fn content(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

#[test]
fn fuzz_archives() {
    let bench = Bench::new();
    fuzz::run(&archives(&bench), |file| bench.unpacked(&content(file)).is_ok());
}

#[test]
fn fuzz_patches() {
    let bench = Bench::new();
    let (patch, tree) = (git_patch(&bench), bench.tree("a"));
    fuzz::run(&[patch], |file| {
        let outcome = bench.patched(tree.clone(), &content(file));
        outcome.map_err(|problem| assert!(problem.place.is_some(), "{problem}")).is_ok()
    });
}
