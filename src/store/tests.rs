//! The store under damage, pruning and several users.

use std::io::Read;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::digest::Digest;
use crate::files::{Node, Tree};

const NOTHING: Retention = Retention { max_size: 0, max_age: None };

fn save(store: &Store, key: &str, content: &str) -> Stored {
    let mut stored = Stored::default();
    let file = store.put(content.as_bytes(), false).unwrap();
    stored.files.insert("file".into(), Node::File(file)).unwrap();
    store.save_result(Digest::of(key), &stored).unwrap();
    next_tick();
    stored
}

fn finds(store: &Store, key: &str) -> bool {
    store.result(Digest::of(key)).unwrap().found().is_some()
}

fn next_tick() {
    std::thread::sleep(Duration::from_millis(30));
}

#[test]
fn damage_to_a_blob_or_record_is_a_miss() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    save(&store, "a", "right");
    std::fs::write(store.blob_path(Digest::of("right")), "wrong").unwrap();
    assert!(matches!(store.result(Digest::of("a")).unwrap(), Lookup::Damaged));

    save(&store, "a", "right");
    assert!(finds(&store, "a"));
    let record = store.record_path(records::RESULTS, Digest::of("a"));
    let altered = std::fs::read_to_string(&record).unwrap().replace("false", "true");
    std::fs::write(&record, altered).unwrap();
    assert!(matches!(store.result(Digest::of("a")).unwrap(), Lookup::Damaged));
}

#[test]
fn damage_that_keeps_size_and_time_fails_the_read() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let file = store.put(&b"right"[..], false).unwrap();
    let path = store.blob_path(file.sha256);
    let record = path.metadata().unwrap().modified().unwrap();
    std::fs::write(&path, "wrong").unwrap();
    std::fs::File::open(&path).unwrap().set_modified(record).unwrap();

    let error = store.read(&file).unwrap().read_exact(&mut [0; 5]).unwrap_err();
    assert!(error.to_string().contains("was damaged"));
    assert!(!store.has(&file).unwrap());
}

#[test]
fn a_copy_of_a_damaged_blob_fails_in_the_process_that_wrote_it_and_in_any_other() {
    let folder = TempDir::new().unwrap();
    let [writer, other] = [(); 2].map(|()| Store::open(folder.path()).unwrap());
    for (store, keeps_time) in [(&writer, false), (&other, true)] {
        let file = writer.put(&b"right"[..], false).unwrap();
        let path = store.blob_path(file.sha256);
        let record = path.metadata().unwrap().modified().unwrap();
        std::fs::write(&path, "wrong").unwrap();
        if keeps_time {
            std::fs::File::open(&path).unwrap().set_modified(record).unwrap();
        }
        assert!(store.copy(&file, &tempfile::tempfile().unwrap()).is_err());
    }
}

#[test]
fn pruning_takes_the_least_recently_used_and_keeps_shared_blobs() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (shared, own) = ("s".repeat(10_000), "o".repeat(10_000));
    save(&store, "old", &shared);
    save(&store, "middle", &own);
    save(&store, "new", &shared);
    std::fs::create_dir(folder.path().join("logs")).unwrap();
    std::fs::write(folder.path().join("logs/users-own.log"), "kept").unwrap();

    store.prune(Retention { max_size: 15_000, max_age: None }, None).unwrap();
    assert_eq!(["old", "middle", "new"].map(|key| finds(&store, key)), [false, false, true]);
    store.prune(NOTHING, None).unwrap();
    assert_eq!(store.size().unwrap(), 0);
    assert!(folder.path().join("logs/users-own.log").exists());
}

#[test]
fn pruning_spares_what_a_live_process_uses() {
    let folder = TempDir::new().unwrap();
    let pruner = Store::open(folder.path()).unwrap();
    save(&pruner, "used", "1");
    save(&pruner, "idle", "2");

    let builder = Store::open(folder.path()).unwrap();
    assert!(finds(&builder, "used"));
    let unfinished = builder.put(&b"3"[..], false).unwrap();
    pruner.prune(NOTHING, None).unwrap();
    assert!(finds(&builder, "used") && builder.has(&unfinished).unwrap());
    assert!(!finds(&builder, "idle"));
}

#[test]
fn a_key_has_one_holder_and_a_run_ends_with_its_handle() {
    let folder = TempDir::new().unwrap();
    let (first, second) =
        (Store::open(folder.path()).unwrap(), Store::open(folder.path()).unwrap());
    let held = first.try_lock(Digest::of("key")).unwrap();
    assert!(held.is_some() && second.try_lock(Digest::of("key")).unwrap().is_none());

    let id = first.run_id().to_owned();
    assert!(second.run_is_live(&id));
    drop(first);
    assert!(!second.run_is_live(&id));
}

#[test]
fn opening_clears_away_dead_runs_and_nothing_of_the_users() {
    let folder = TempDir::new().unwrap();
    let runs =
        ["0123456789abcdef", "experiment-1"].map(|name| folder.path().join("runs").join(name));
    runs.iter().try_for_each(std::fs::create_dir_all).unwrap();
    Store::open(folder.path()).unwrap();
    assert_eq!(runs.map(|run| run.exists()), [false, true]);
}

#[test]
fn a_later_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("vbake-store"), "2\n").unwrap();
    let refusal = format!("{:#}", Store::open(folder.path()).err().unwrap());
    assert!(refusal.ends_with("it has format 2, and this vbake reads format 1"), "{refusal}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_explanation_names_the_file_and_the_attribute() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let key_parts = |target: &str, flags: &str| {
        let mut tree = Tree::default();
        tree.insert("a.h".into(), Node::Link(target.into())).unwrap();
        let mut key_parts = KeyParts::new("test");
        key_parts.add_digest("inputs", store.save_tree(&tree).unwrap());
        key_parts.add_attributes(&serde_json::json!({"env": {"FLAGS": flags}})).unwrap();
        key_parts
    };
    let before = key_parts("x", "-O2");
    assert_eq!(store.explain(&before, &before).unwrap(), None);
    assert_eq!(
        store.explain(&before, &key_parts("y", "-O3")).unwrap().unwrap(),
        "attribute `env.FLAGS` changed; inputs: `a.h` changed"
    );
}
