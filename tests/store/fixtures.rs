//! Small test stores, and helpers that inspect them.

use std::collections::BTreeMap;
use std::io;
use std::ops::{ControlFlow, Range};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use skipstone::fs::{Call, FaultyFs, FileSystem, MemoryFs};
use skipstone::{Background, Db, Durability, Iter, Options, Part};

pub const STORE_PATH: &str = "db";
pub const MIRROR_PATH: &str = "db/SKIPSTONE-MIRROR";

pub type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Options so small that a few hundred keys grow an LSM tree of several levels.
pub fn create_small_options() -> Options {
    Options::new()
        .memtable_bytes(1024)
        .block_bytes(128)
        .size_ratio(3)
        .level0_tables(2)
        .durability(Durability::Buffered)
        .background(Background::Inline)
}

pub fn format_key(number: u32) -> String {
    format!("key{number:07}")
}

/// Returns `len` incompressible bytes, which depend only on `seed`.
pub fn generate_value(seed: u32, len: usize) -> Vec<u8> {
    let mut value = vec![0; len];
    fastrand::Rng::with_seed(seed.into()).fill(&mut value);
    value
}

/// Inserts the even keys below `2 * count` in a shuffled order. The odd ones stay absent.
pub fn insert_even_keys(db: &Db, count: u32) {
    let mut numbers: Vec<_> = (0..count).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    for number in numbers {
        db.insert(format_key(2 * number), format!("value {number}")).unwrap();
    }
}

pub fn collect_entries(entries: Iter) -> skipstone::Result<Model> {
    entries.map(|entry| entry.map(|(key, value)| (key.to_vec(), value.to_vec()))).collect()
}

/// The keys of every keyspace, each prefixed with its keyspace's name and a slash.
pub fn collect_all_keyspaces(db: &Db) -> skipstone::Result<Model> {
    let mut all = Model::new();
    for keyspace in db.keyspaces() {
        let named =
            |(key, value): (Vec<u8>, _)| ([keyspace.name().as_bytes(), b"/", &key].concat(), value);
        all.extend(collect_entries(keyspace.iter())?.into_iter().map(named));
    }
    Ok(all)
}

/// The store's files whose names end in `suffix`.
pub fn list_files(fs: &MemoryFs, suffix: &str) -> Vec<PathBuf> {
    let names = fs.list(Path::new(STORE_PATH)).unwrap();
    let names = names.iter().filter(|name| name.ends_with(suffix));
    names.map(|name| Path::new(STORE_PATH).join(name)).collect()
}

/// Removes `MANIFEST` and its edit log.
pub fn remove_manifest(fs: &MemoryFs) {
    let is_manifest = |file: &&PathBuf| file.ends_with("MANIFEST") || is_edit_log(file);
    list_files(fs, "").iter().filter(is_manifest).for_each(|file| fs.remove(file).unwrap());
}

pub fn read_file(fs: &MemoryFs, path: &Path) -> Vec<u8> {
    let file = fs.open(path).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

/// The byte range of the part of `file` that `inspect` calls `name`.
pub fn find_part(fs: &MemoryFs, file: &Path, name: &str) -> Range<u64> {
    let mut span = None;
    let find = |part: Part| {
        span = span.take().or((part.name == name).then_some(part.span));
        ControlFlow::Continue(())
    };
    Options::new().file_system(fs.clone()).inspect(file, false, find).unwrap();
    span.unwrap_or_else(|| panic!("{file:?} has no part named {name}"))
}

pub fn write_file(fs: &MemoryFs, path: &Path, bytes: &[u8]) {
    fs.create(path).unwrap().write_at(bytes, 0).unwrap();
}

pub fn copy_fs(fs: &MemoryFs) -> MemoryFs {
    fs.after_power_loss(|| true)
}

/// Wraps `fs`, and returns a function that counts its calls of one kind.
pub fn create_counting_fs(
    fs: impl FileSystem + 'static,
    kind: Call,
) -> (FaultyFs, impl Fn() -> u64) {
    let count = Arc::new(AtomicU64::new(0));
    let counted = count.clone();
    let hook = move |call, _: &Path| -> io::Result<()> {
        counted.fetch_add(u64::from(call == kind), Relaxed);
        Ok(())
    };
    (FaultyFs::new(fs, hook), move || count.load(Relaxed))
}

/// Runs a property test on a few fixed seeds, on as many fresh ones as `SKIPSTONE_SEEDS` says, or
/// on the one that `SKIPSTONE_SEED` gives.
pub fn for_each_seed(quick: u64, test: impl Fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds: Vec<_> = match (number("SKIPSTONE_SEED"), number("SKIPSTONE_SEEDS")) {
        (Some(seed), _) => vec![seed],
        (_, Some(count)) => (0..count).map(|_| fastrand::u64(..)).collect(),
        _ => (0..quick).collect(),
    };
    for seed in seeds {
        let result = std::panic::catch_unwind(AssertUnwindSafe(|| test(seed)));
        assert!(result.is_ok(), "to run this seed at every step, set SKIPSTONE_SEED={seed}");
    }
}

/// An exhaustive test takes one in `quick_stride` of its steps or offsets, unless a seed is given or the
/// run is long.
pub fn get_stride(quick_stride: usize) -> usize {
    let is_exhaustive =
        ["SKIPSTONE_SEED", "SKIPSTONE_SEEDS"].iter().any(|name| std::env::var_os(name).is_some());
    if is_exhaustive { 1 } else { quick_stride }
}

/// Runs `test`, and panics on a timeout instead of hanging.
pub fn run_with_timeout(test: impl FnOnce() + Send + 'static) {
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(60)).expect("the test must pass, and in time");
}

pub fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// The size of the store's files, but for the manifest's edit log, which has a bound of its own.
pub fn disk_bytes(fs: &MemoryFs) -> usize {
    let size = |file: &PathBuf| fs.open(file).and_then(|file| file.size()).unwrap_or(0) as usize;
    list_files(fs, "").iter().filter(|file| !is_edit_log(file)).map(size).sum()
}

pub fn is_edit_log(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"MANIFEST-"))
}

/// Wraps `fs` to fail the calls that `matches` selects, while the returned flag is set. It starts
/// unset.
pub fn create_faulty_fs(
    fs: impl FileSystem + 'static,
    matches: fn(Call, &Path) -> bool,
) -> (FaultyFs, impl Fn(bool)) {
    let is_failing = Arc::new(AtomicBool::new(false));
    let switch = is_failing.clone();
    let hook = move |call, path: &Path| match is_failing.load(Relaxed) && matches(call, path) {
        true => Err(io::Error::other("the disk failed")),
        false => Ok(()),
    };
    (FaultyFs::new(fs, hook), move |is_failing| switch.store(is_failing, Relaxed))
}

/// A clock that moves only when it is set. It starts at the Unix epoch.
#[derive(Clone, Default)]
pub struct TestClock(Arc<AtomicU64>);

impl TestClock {
    pub fn new(time_millis: u64) -> Self {
        Self(Arc::new(time_millis.into()))
    }

    pub fn set_millis(&self, time_millis: u64) {
        self.0.store(time_millis, Relaxed);
    }

    /// Returns `options` with this clock.
    pub fn attach_to(&self, options: Options) -> Options {
        let time_millis = self.0.clone();
        options.clock(move || UNIX_EPOCH + Duration::from_millis(time_millis.load(Relaxed)))
    }
}
