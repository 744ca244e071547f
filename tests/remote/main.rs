//! Tests of published stores. Those that are ignored need a server, which `.ci/s3` provides.

mod blobs;
mod catching_up;
mod corruption;
mod directories;
mod expiry;
mod keyspace_options;
mod merges;
mod model;
#[cfg(unix)]
mod permissions;
mod proxy;
mod publishing;
mod purging;
mod range_deletes;
mod range_filters;
mod reading;
mod servers;
mod store_id;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use proxy::Proxy;
use skipstone::remote::{Keep, Location, PublishOptions, Published};
use skipstone::{Background, Batch, Bytes, Db, Durability, Options};
use tempfile::{TempDir, tempdir};

/// An open requests the listing, the hint, the latest version and its absent successor, and then
/// each file.
const OPEN_REQUEST_COUNT: u64 = 4;

/// A temporary directory, and a `file://` URL inside it.
fn create_bucket() -> (TempDir, String) {
    let directory = tempdir().unwrap();
    let url = format!("file://{}/a store", directory.path().display());
    (directory, url)
}

/// The paths of the objects under `prefix`, sorted.
fn list_objects(bucket: &TempDir, prefix: &str) -> Vec<PathBuf> {
    let mut paths = list_tree(&bucket.path().join("a store").join(prefix));
    paths.retain(|path| path.is_file());
    paths
}

/// `root` and all paths below it, sorted.
fn list_tree(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.flat_map(|entry| list_tree(&entry.path())));
    paths.push(root.into());
    paths.sort();
    paths
}

fn contains_text(paths: &[PathBuf], text: &str) -> bool {
    let contains = |path| memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes()).is_some();
    paths.iter().any(contains)
}

fn bucket_contains(bucket: &TempDir, text: &str) -> bool {
    contains_text(&list_objects(bucket, ""), text)
}

/// Replaces the file, which may be read-only.
fn flip_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::remove_file(path).and_then(|()| fs::write(path, bytes)).unwrap();
}

fn find_file(directory: &Path, extension: &str) -> PathBuf {
    let has_extension = |path: &PathBuf| path.extension().is_some_and(|own| own == extension);
    list_tree(directory).into_iter().find(has_extension).unwrap()
}

fn create_options(memtable_bytes: u64) -> Options {
    Options::new()
        .memtable_bytes(memtable_bytes)
        .durability(Durability::Buffered)
        .background(Background::Inline)
}

/// Nothing is flushed, compacted or collected without a call.
fn create_manual_options() -> Options {
    Options::new().background(Background::Manual).durability(Durability::Buffered)
}

/// A clock that starts decades ahead of the system's, so that a reader's default clock lags it.
#[derive(Clone, Default)]
struct TestClock(Arc<AtomicU64>);

impl TestClock {
    fn set_seconds(&self, seconds: u64) {
        self.0.store(seconds, Relaxed);
    }

    fn get_seconds(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn apply_to(&self, options: Options) -> Options {
        let clock = self.clone();
        options.clock(move || UNIX_EPOCH + Duration::from_secs((1 << 33) + clock.get_seconds()))
    }
}

fn format_key(number: u32) -> String {
    format!("key{number:08}")
}

/// Gives the even keys below `2 * count` values that start with `label`, in a shuffled order.
fn fill_store(db: &Db, count: u32, label: &str) {
    let mut numbers = Vec::from_iter((0..count).map(|number| 2 * number));
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    for numbers in numbers.chunks(50) {
        let mut batch = Batch::new();
        numbers
            .iter()
            .for_each(|&number| batch.insert(format_key(number), format!("{label} {number}")));
        db.write(batch).unwrap();
    }
    db.flush().unwrap();
}

/// In memory, with several runs.
fn create_store(count: u32, label: &str) -> Db {
    let db = create_options(u64::from(count) * 12).open_in_memory().unwrap();
    fill_store(&db, count, label);
    db
}

/// Copies the fixture `tests/formats/{name}`, so that no test can modify it.
fn copy_fixture(name: &str, target: &Path) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(name);
    for path in list_tree(&fixture) {
        let copy = target.join(path.strip_prefix(&fixture).unwrap());
        match path.is_dir() {
            true => fs::create_dir_all(copy).unwrap(),
            false => fs::write(copy, fs::read(path).unwrap()).unwrap(),
        }
    }
}

/// Publishes `db`, whichever store `location` holds.
fn replace_store(
    db: &Db,
    location: impl Into<Location>,
    keep: Keep,
) -> skipstone::Result<Published> {
    db.publish_with_options(location, &PublishOptions::new().keep(keep).replace(true))
}

fn read_entries(db: &Db) -> Vec<(Bytes, Bytes)> {
    db.iter().collect::<Result<_, _>>().unwrap()
}

/// What a new reader finds, once the version has proved to be valid.
fn read_published(location: impl Into<Location>) -> Vec<(Bytes, Bytes)> {
    let location = &location.into();
    assert!(Options::new().verify_url(location).unwrap().is_sound());
    read_entries(&Options::new().open_url(location).unwrap())
}

/// Publishes `db` as the only version, and checks the result and that a repetition changes nothing.
#[track_caller]
fn publish_and_check(db: &Db, url: &str, purge: bool) -> Published {
    let options = &PublishOptions::new().keep(Keep::Last(1)).purge(purge);
    let published = db.publish_with_options(url, options).unwrap();
    assert!(read_published(url) == read_entries(db));
    assert!(!db.publish_with_options(url, options).unwrap().is_new);
    published
}

/// Runs the command in `directory`.
fn run_command(directory: &TempDir, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skipstone"));
    command.current_dir(directory).args(arguments).output().unwrap()
}

/// The command, with no variables but those that lead to `proxy`.
fn create_command(proxy: &Proxy, directory: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skipstone"));
    command.env_clear().envs(proxy.variables()).current_dir(directory).args(line.split(' '));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn assert_fails<T>(outcome: skipstone::Result<T>, cause: &str) {
    let message = outcome.err().expect("it did not fail").to_string();
    assert!(message.contains(cause), "{cause:?} is not in {message:?}");
}
