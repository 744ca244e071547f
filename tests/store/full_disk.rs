//! A store that has filled its disk opens, takes a clear or a range delete, and goes on.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use skipstone::fs::{Call, FaultyFs, FileSystem, Lock, LockMode, MemoryFs, ReadFile, WriteFile};
use skipstone::{Background, Db, Durability, Error, Options};

use crate::fixtures::{
    STORE_PATH, copy_fs, create_faulty_fs, format_key, generate_value, list_files,
};

const CAPACITY_BYTES: u64 = 2 << 20;
const PAGE_BYTES: u64 = 4 << 10;
const VALUE_BYTES: usize = 3000;

/// A disk that allocates whole pages.
#[derive(Clone, Debug)]
struct BoundedFs {
    disk: MemoryFs,
    capacity_bytes: Arc<AtomicU64>,
}

struct BoundedFile {
    fs: BoundedFs,
    file: Box<dyn WriteFile>,
    reader: Box<dyn ReadFile>,
}

fn sum_used_bytes(disk: &MemoryFs) -> u64 {
    let sizes = list_files(disk, "").into_iter().flat_map(|path| disk.open(&path)?.size());
    sizes.map(|size| size.next_multiple_of(PAGE_BYTES)).sum()
}

impl BoundedFs {
    fn new(disk: MemoryFs) -> Self {
        Self { disk, capacity_bytes: Arc::new(CAPACITY_BYTES.into()) }
    }

    /// As if another program had taken the free space.
    fn remove_free_space(&self) {
        self.capacity_bytes.store(sum_used_bytes(&self.disk), Relaxed);
    }

    fn wrap_file(&self, file: Box<dyn WriteFile>, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(BoundedFile { fs: self.clone(), file, reader: self.disk.open(path)? }))
    }
}

impl WriteFile for BoundedFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let BoundedFs { disk, capacity_bytes } = &self.fs;
        let free_bytes = capacity_bytes.load(Relaxed).saturating_sub(sum_used_bytes(disk));
        let max_size = self.reader.size()?.next_multiple_of(PAGE_BYTES) + free_bytes;
        let len = bytes.len().min((max_size - offset) as usize);
        self.file.write_at(&bytes[..len], offset)?;
        if len == bytes.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

impl FileSystem for BoundedFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.wrap_file(self.disk.create(path)?, path)
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.wrap_file(self.disk.open_for_writing(path)?, path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.create_folder(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.disk.list(directory)
    }

    fn sync_folder(&self, directory: &Path) -> io::Result<()> {
        self.disk.sync_folder(directory)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        self.disk.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<Lock> {
        self.disk.lock(path, mode)
    }
}

fn create_options(fs: impl FileSystem + 'static) -> Options {
    let options = Options::new().memtable_bytes(256 << 10).durability(Durability::Buffered);
    options.background(Background::Inline).file_system(fs)
}

/// Appends to the keyspace `logs` until the store has no space left. Returns the number of entries.
fn fill_disk(db: &Db, fs: &BoundedFs) -> u32 {
    db.insert("kept", "value").unwrap();
    let (logs, mut count) = (db.keyspace("logs").unwrap(), 0);
    // A failed flush or compaction leaves space, which the WAL goes on to take.
    for _ in 0..4 {
        while logs.insert(format_key(count), generate_value(count, VALUE_BYTES)).is_ok() {
            count += 1;
        }
    }
    fs.remove_free_space();
    count
}

fn insert_values(db: &Db, count: u32) {
    for number in 0..count {
        db.insert(format_key(number), generate_value(number, VALUE_BYTES)).unwrap();
    }
}

fn count_logs(db: &Db) -> u32 {
    db.keyspace("logs").unwrap().iter().keys().count() as u32
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Restart {
    None,
    Close,
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deletion {
    Clear,
    RemoveKeyspace,
    /// Of all but the newest ten entries.
    Range,
}

/// Returns the number of entries that are left of `count`.
fn delete_logs(db: &Db, deletion: Deletion, count: u32) -> u32 {
    let logs = db.keyspace("logs").unwrap();
    match deletion {
        Deletion::Clear => logs.clear().map(|()| 0),
        Deletion::RemoveKeyspace => db.remove_keyspace("logs").map(|_| 0),
        Deletion::Range => logs.remove_range(..format_key(count - 10)).map(|()| 10),
    }
    .unwrap()
}

/// Returns the disk as a restart finds it, or else the same store.
fn restart(db: Db, fs: BoundedFs, restart: Restart) -> (Option<Db>, BoundedFs) {
    match restart {
        Restart::None => return (Some(db), fs),
        Restart::Close => _ = db.close(),
        Restart::Crash => return (None, BoundedFs { disk: copy_fs(&fs.disk), ..fs }),
    }
    (None, fs)
}

#[test]
fn deletion_on_a_full_disk_frees_the_space_and_writes_go_on() {
    let variants: [fn(Options) -> Options; 5] = [
        |options| options.blob_threshold_bytes(1000),
        |options| options.blob_threshold_bytes(u64::MAX),
        |options| options.blob_threshold_bytes(u64::MAX).background(Background::Threads),
        |options| options.blob_threshold_bytes(1000).durability(Durability::Synced),
        // One WAL fills the disk.
        |options| options.blob_threshold_bytes(u64::MAX).memtable_bytes(8 << 20),
    ];
    for (index, configure) in variants.into_iter().enumerate() {
        let restarts = [Restart::None, Restart::Close, Restart::Crash];
        let deletions = [Deletion::Clear, Deletion::Range, Deletion::RemoveKeyspace];
        for (kind, &deletion) in restarts.into_iter().zip(deletions.iter().cycle().skip(index)) {
            println!("variant {index}, restart {kind:?}, deletion {deletion:?}");
            let open = |fs: &BoundedFs| configure(create_options(fs.clone())).open(STORE_PATH);
            let fs = BoundedFs::new(MemoryFs::new());
            let db = open(&fs).unwrap();
            let count = fill_disk(&db, &fs);
            let full_bytes = sum_used_bytes(&fs.disk);
            let (db, fs) = restart(db, fs, kind);
            let db = db.unwrap_or_else(|| open(&fs).unwrap());
            // The write that failed is whole or absent.
            let count = (count..=count + 1).find(|&count| count == count_logs(&db)).unwrap();

            let left_count = delete_logs(&db, deletion, count);
            insert_values(&db, 150);
            db.settle().and_then(|()| db.close()).unwrap();
            assert!(sum_used_bytes(&fs.disk) < full_bytes / 2, "{}", sum_used_bytes(&fs.disk));
            let db = create_options(fs.disk.after_power_loss(|| false)).open(STORE_PATH).unwrap();
            assert_eq!((db.iter().try_count().unwrap(), count_logs(&db)), (151, left_count));
            assert!(db.verify().unwrap().is_sound());
        }
    }
}

#[test]
fn deletions_that_free_nothing_leave_space_for_one_that_does() {
    let fs = BoundedFs::new(MemoryFs::new());
    let options =
        create_options(fs.clone()).blob_threshold_bytes(u64::MAX).memtable_bytes(512 << 10);
    let mut db = options.open(STORE_PATH).unwrap();
    let count = fill_disk(&db, &fs);
    for _ in 0..3 {
        (0..10).for_each(|number| db.remove_prefix(format_key(number)).unwrap());
        assert!(matches!(db.insert("refused", ""), Err(Error::Stopped { .. })));
        drop(db);
        db = options.open(STORE_PATH).unwrap();
    }
    assert!(db.verify().unwrap().is_sound());
    delete_logs(&db, Deletion::Clear, count);
    db.insert("accepted", "").unwrap();
}

/// The WALs are not durable when the store reopens, and a failed sync has abandoned their pages.
#[test]
fn power_loss_during_a_deletion_on_a_full_disk_leaves_it_whole_or_absent() {
    for (deletion, threshold_bytes) in [(Deletion::Clear, u64::MAX), (Deletion::Range, 1000)] {
        let fs = BoundedFs::new(MemoryFs::new());
        let (crashing, set_crashed) = create_faulty_fs(fs.clone(), |_, _| true);
        let db = create_options(crashing)
            .blob_threshold_bytes(threshold_bytes)
            .open(STORE_PATH)
            .unwrap();
        let count = fill_disk(&db, &fs);
        set_crashed(true);
        drop(db);
        list_files(&fs.disk, ".wal").iter().for_each(|wal| fs.disk.abandon_unsynced(wal));

        let (disk, images) = (fs.disk.clone(), Arc::new(Mutex::new(Vec::new())));
        let recorded = images.clone();
        let observed = FaultyFs::new(fs, move |call, _| {
            if matches!(call, Call::Sync | Call::SyncFolder | Call::Remove) {
                let keep_unsynced = [false, true].map(|is_kept| disk.after_power_loss(|| is_kept));
                recorded.lock().unwrap().extend(keep_unsynced);
            }
            Ok(())
        });
        let db = create_options(observed).open(STORE_PATH).unwrap();
        images.lock().unwrap().clear();
        let states = [count_logs(&db), delete_logs(&db, deletion, count)];
        let recover_count =
            |image| count_logs(&create_options(image).read_only(true).open(STORE_PATH).unwrap());
        let found = BTreeSet::from_iter(images.lock().unwrap().drain(..).map(recover_count));
        assert_eq!(found, states.into());
    }
}

#[test]
fn flush_or_write_that_fills_the_disk_uses_the_space_of_an_unflushed_clear() {
    let operations: [fn(&Db); 2] = [|db| db.flush().unwrap(), |db| insert_values(db, 20)];
    for run_operation in operations {
        let fs = BoundedFs::new(MemoryFs::new());
        let db =
            create_options(fs.clone()).blob_threshold_bytes(u64::MAX).open(STORE_PATH).unwrap();
        let logs = db.keyspace("logs").unwrap();
        for number in 0..300 {
            logs.insert(format_key(number), generate_value(number, VALUE_BYTES)).unwrap();
        }
        db.flush().and_then(|()| logs.clear()).unwrap();
        insert_values(&db, 40);
        fs.remove_free_space();
        fs.capacity_bytes.fetch_add(4 * PAGE_BYTES, Relaxed);
        run_operation(&db);
        assert!(sum_used_bytes(&fs.disk) < 400_000, "{}", sum_used_bytes(&fs.disk));
    }
}
