use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Archive, Index, Packing, Written, write};
use crate::digest::Digest;
use crate::files::{KnownFiles, Stamp};
use crate::fuzz;
use crate::wheel::audit::audit_wheel;
use crate::wheel::contents::{Entry, Source};
use crate::wheel::{Additions, Assembly, ProjectFolder, read_project};

const NAME: &str = "demo-1.0-py3-none-any.whl";

/// Bytes that compress about as well as code does.
fn content(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let phrases: Vec<Vec<u8>> =
        (0..500).map(|_| (0..rng.usize(1..40)).map(|_| rng.u8(..)).collect()).collect();
    let mut bytes = Vec::new();
    while bytes.len() < len {
        bytes.extend(&phrases[rng.usize(..phrases.len())]);
    }
    bytes.truncate(len);
    bytes
}

fn pack(contents: &[Vec<u8>], packing: &Packing) -> (File, Index, usize) {
    let entries: Vec<_> = (0..)
        .zip(contents)
        .map(|(n, bytes)| (format!("é/{n}"), Entry::generated(&bytes[..], "")))
        .collect();
    let entries: Vec<_> = entries.iter().map(|(path, entry)| (path.as_str(), entry)).collect();
    let file = tempfile::tempfile().unwrap();
    let Written { file: node, index, reused } = write(&file, &entries, packing).unwrap();
    assert_eq!((node.sha256, node.size), Digest::of_reader(&bytes(&file)[..]).unwrap());
    (file, index, reused)
}

fn bytes(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn unpack(file: File) -> Vec<Vec<u8>> {
    let archive = Archive::open(file).unwrap();
    let read = |member| {
        let mut bytes = Vec::new();
        archive.reader(member).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    };
    archive.members.iter().map(read).collect()
}

#[test]
fn the_bytes_do_not_depend_on_the_threads() {
    const MIB: usize = 1 << 20;
    let mut contents: Vec<_> =
        [0, 1, MIB - 1, MIB, MIB + 1, 3 * MIB].map(|len| content(1, len)).into();
    let mut rng = fastrand::Rng::with_seed(2);
    contents.push((0..MIB + 9).map(|_| rng.u8(144..)).collect());
    for level in [0, 1, 5, 9] {
        let with = |threads| {
            let mut packing = Packing::new(level);
            packing.threads = threads;
            pack(&contents, &packing).0
        };
        assert!(bytes(&with(1)) == bytes(&with(5)), "level {level}");
        assert!(unpack(with(2)) == contents, "level {level}");
    }
}

#[test]
fn reuse_gives_a_clean_builds_bytes_even_from_a_damaged_archive() {
    let mut contents = vec![content(1, 5000), content(2, 1_500_000), content(3, 70_000)];
    let (earlier, index, _) = pack(&contents, &Packing::new(6));
    contents[0] = content(4, 9000);
    let clean = bytes(&pack(&contents, &Packing::new(6)).0);
    for expected in [2, 1] {
        let packing = Packing::new(6).reusing(earlier.try_clone().unwrap(), index.clone());
        let (file, _, reused) = pack(&contents, &packing);
        assert_eq!(reused, expected);
        assert!(bytes(&file) == clean);
        earlier.write_all_at(b"damage", 20_000).unwrap();
    }
}

#[test]
fn a_file_that_changes_after_it_was_hashed_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a");
    for (is_stamped, now) in [(false, "new"), (true, "new"), (true, "old")] {
        crate::atomic::write(&path, "old").unwrap();
        let entry = Entry {
            source: Source::File(path.clone()),
            stamp: is_stamped.then(|| Stamp::of(&path.metadata().unwrap())),
            ..Entry::generated("old", "a job")
        };
        crate::atomic::write(&path, now).unwrap();
        let written = write(&tempfile::tempfile().unwrap(), &[("a", &entry)], &Packing::new(6));
        let refusal = (now == "new").then_some("`a` from a job changed while it was packed");
        assert_eq!(written.err().map(|error| error.to_string()).as_deref(), refusal);
    }
}

#[test]
fn more_entries_than_sixteen_bits_count_are_kept() {
    let contents = vec![Vec::new(); 70_000];
    let (earlier, index, _) = pack(&contents[..1], &Packing::new(6));
    assert_eq!(
        Archive::open(pack(&contents, &Packing::new(6).reusing(earlier, index)).0)
            .unwrap()
            .members
            .len(),
        70_000
    );
}

/// Writes a real wheel of `data` into `folder`, with zip64 from 512 bytes on.
fn small_zip64_wheel(folder: &Path, data: &[u8], mut packing: Packing) -> (File, Index) {
    fs_err::create_dir_all(folder.join("demo")).unwrap();
    fs_err::write(folder.join("pyproject.toml"), "[project]\nname = 'demo'\nversion = '1.0'")
        .unwrap();
    for (name, bytes) in
        [("__init__.py", &b""[..]), ("a", data), ("b", &content(9, 700)), ("c", b"c")]
    {
        fs_err::write(folder.join("demo").join(name), bytes).unwrap();
    }
    let project = ProjectFolder {
        path: folder,
        shown: folder,
        packages: None,
        version: None,
        check_read: &|_| Ok(()),
    };
    let assembly = Assembly::new(
        read_project(&project, &mut KnownFiles::default()).unwrap(),
        Additions::default(),
    )
    .unwrap();
    let _ = std::fs::remove_file(folder.join(NAME));
    let file = File::create_new(folder.join(NAME)).unwrap();
    packing.zip64_from = 512;
    let index = assembly.write(&file, &packing).unwrap().index;
    (file, index)
}

#[test]
#[cfg(feature = "toolchain-tests")]
fn pip_and_uv_install_zip64_also_after_one_entry_is_replaced() {
    let folder = TempDir::new().unwrap();
    let (earlier, index) = small_zip64_wheel(folder.path(), b"short", Packing::new(6));
    let data = content(1, 4000);
    let (file, _) =
        small_zip64_wheel(folder.path(), &data, Packing::new(6).reusing(earlier, index));
    assert!(bytes(&file).windows(4).any(|window| window == b"PK\x06\x06"));
    let tools = std::env::var("VBAKE_TEST_TOOLS").expect("scripts/test sets VBAKE_TEST_TOOLS");
    let python = format!("{tools}/python3.9");
    for (installer, target) in [
        (format!("{python} -m pip install"), "pip"),
        (format!("{tools}/uv pip install --python {python}"), "uv"),
    ] {
        let script = format!("{installer} --no-index --no-cache-dir --target {target} {NAME}");
        let output =
            Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(fs_err::read(folder.path().join(target).join("demo/a")).unwrap() == data);
    }
}

#[test]
fn archives_that_installers_could_misread_are_refused() {
    let refusal = |paths: [&str; 2]| {
        let (file, entry) = (tempfile::tempfile().unwrap(), Entry::generated("x", ""));
        write(&file, &paths.map(|path| (path, &entry)), &Packing::new(6)).unwrap();
        Archive::open(file).err().unwrap().to_string()
    };
    assert_eq!(refusal(["a", "a"]), "it holds `a` twice");
    assert_eq!(refusal(["a", "../b"]), "\"../b\" is not a safe path");
    assert_eq!(refusal(["a", "/b"]), "\"/b\" is not a safe path");
}

#[test]
fn fuzz_zip() {
    let folder = TempDir::new().unwrap();
    let mut samples = Vec::new();
    for level in [0, 6] {
        samples.push(bytes(
            &small_zip64_wheel(folder.path(), &content(1, 600), Packing::new(level)).0,
        ));
    }
    // Another writer's archive, with data descriptors, folders and stored entries.
    let script =
        format!("python3 -m zipfile -e {NAME} x && cd x && zip -qr -n .py:WHEEL - . | cat");
    samples.push(
        Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap().stdout,
    );
    assert!(samples[2].len() > 1000);
    fuzz::run(&samples, |file| {
        audit_wheel(file.try_clone().unwrap(), NAME).unwrap().faults.is_empty()
    });
}
