//! Small stores, one of whose files each target replaces, and all that can then be done with it.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use skipstone::filter::KeyHash;
use skipstone::fs::{FileSystem, MemoryFs};
use skipstone::{
    Background, Batch, Compression, Durability, Error, KeyspaceOptions, MergeOperator, Options,
};

pub const MANIFEST: &str = "db/MANIFEST";
/// Only a store that was not closed has an edit log.
pub const EDIT_LOG: &str = "db/MANIFEST-000001";
/// The newest table, which a flush wrote, and the WAL that holds writes.
pub const TABLE: &str = "db/000008.sst";
pub const LOG: &str = "db/000007.wal";

const TTL: Duration = Duration::from_secs(60);

fn options(fs: &MemoryFs) -> Options {
    Options::new()
        .file_system(fs.clone())
        .durability(Durability::Buffered)
        .background(Background::Manual)
        .cache_bytes(4096)
        .clock(|| UNIX_EPOCH + Duration::from_secs(1))
}

fn key(number: u8) -> String {
    format!("a long shared prefix {number:02}")
}

/// The store after a crash, and after a close.
static STORES: LazyLock<[MemoryFs; 2]> = LazyLock::new(|| {
    let fs = MemoryFs::new();
    let db = options(&fs)
        .memtable_bytes(8192)
        .block_bytes(64)
        .compression(Compression::Lz4)
        .merge_operator(MergeOperator::Append)
        .range_filter_bits_per_key(16.0)
        .open("db")
        .unwrap();
    (0..6).for_each(|number| db.insert(key(2 * number), "old").unwrap());
    db.compact().unwrap();
    db.insert("a", "in the middle run").and_then(|()| db.flush()).unwrap();
    db.insert(key(1), "for the snapshot").unwrap();
    let _snapshot = db.snapshot();
    (0..12).for_each(|number| db.insert(key(number), "new").unwrap());
    // More entries than fit a data block, so that the table has history blocks.
    let _snapshots = [(); 4].map(|()| db.insert(key(2), [1; 30]).map(|()| db.snapshot()).unwrap());
    let named = db.open_keyspace("named", KeyspaceOptions::new().ttl(TTL)).unwrap();
    named.clear().and_then(|()| named.insert("packed", [7; 200])).unwrap();
    db.remove_range(key(8)..key(10)).and_then(|()| db.merge(key(6), "operand")).unwrap();
    db.remove(key(4)).and_then(|()| db.flush()).unwrap();
    let mut batch = Batch::new();
    batch.insert(key(3), "logged");
    batch.remove(key(5));
    batch.remove_range(key(10)..);
    batch.merge(key(6), "logged operand");
    batch.insert_with_ttl_in(&named, "logged", "expires", TTL);
    db.write(batch).and_then(|()| db.insert("", "")).unwrap();
    let crashed = fs.after_power_loss(|| true);
    db.close().map(|()| [crashed, fs]).unwrap()
});

fn select_store(path: &str) -> &'static MemoryFs {
    &STORES[usize::from(path != EDIT_LOG)]
}

/// A closed store with a `.blob` file, a WAL that is kept as a blob file, and an unflushed WAL. Each
/// holds a compressed blob and an uncompressed one.
pub static BLOB_STORE: LazyLock<MemoryFs> = LazyLock::new(|| {
    let fs = MemoryFs::new();
    let options = options(&fs).memtable_bytes(8192).block_bytes(64).blob_threshold_bytes(32);
    let db = options.compression(Compression::Lz4).open("db").unwrap();
    let insert_blobs = |number| {
        db.insert(key(number), [number; 200]).unwrap();
        db.insert(key(number + 1), Vec::from_iter(number..number + 40)).unwrap();
    };
    insert_blobs(0);
    db.compact().unwrap();
    let _snapshots = [(); 4].map(|()| {
        insert_blobs(2);
        db.snapshot()
    });
    db.flush().unwrap();
    db.ingest([(key(9), "ingested")]).unwrap();
    insert_blobs(4);
    db.insert_with_ttl(key(6), [6; 200], TTL).unwrap();
    db.close().map(|()| fs).unwrap()
});

pub fn original(path: &str) -> Vec<u8> {
    read_file(select_store(path), path)
}

pub fn read_file(fs: &MemoryFs, path: &str) -> Vec<u8> {
    let file = fs.open(Path::new(path)).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).map(|()| bytes).unwrap()
}

/// Gives a target a valid input to start from.
pub fn plant_seed(target: &str, bytes: &[u8]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).unwrap();
    std::fs::write(corpus.join(format!("seed-{:x}", KeyHash::of(bytes).0)), bytes).unwrap();
}

/// Reads, salvages and rewrites the store with these files. Errors are fine, but a panic, a hang
/// and a large allocation are not, and a salvaged store must be valid.
pub fn exercise(files: &[(&str, &[u8])]) {
    exercise_store(select_store(files[0].0), files);
}

/// Does what [`exercise`] does, to a copy of `store`.
pub fn exercise_store(store: &MemoryFs, files: &[(&str, &[u8])]) {
    let fs = store.after_power_loss(|| true);
    for (path, bytes) in files {
        fs.create(Path::new(path)).unwrap().write_at(bytes, 0).unwrap();
    }
    let options = options(&fs);
    for (path, _) in files {
        let _ = options.inspect(path, true, |_| ControlFlow::Continue(()));
    }
    match options.salvage("db", "new") {
        Ok(_) => assert!(options.verify("new").unwrap().is_sound()),
        Err(error) => assert!(
            matches!(error, Error::UnsupportedFormat { .. } | Error::MissingFeature { .. }),
            "{error}"
        ),
    }
    if let Ok(db) = options.memtable_bytes(8192).hashes(3).open("db") {
        let _ = (db.get(key(1)), db.get_many((0..13).map(key)), db.metrics());
        let _ =
            (db.iter().count(), db.prefix(key(1)).count(), db.range(key(3)..key(9)).rev().count());
        for keyspace in db.keyspaces() {
            let _ = (keyspace.iter().count(), keyspace.approximate_len(), keyspace.insert("", ""));
        }
        let _ = (db.keyspace("new"), db.remove_keyspace("named"), db.checkpoint("copy"));
        let _ = (db.explain(key(6)), db.memtable_records(100), db.range_tombstones());
        let _ = (db.merge(key(6), "new"), db.remove_prefix(key(0)), db.ingest([(key(9), "")]));
        let _ = db.backup("backup");
        let _ = (db.insert(key(7), ""), db.settle(), db.refilter(), db.compact(), db.close());
    }
}
