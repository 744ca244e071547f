//! The memtable, group commit and memtable rotation under loom, a model checker that tries every
//! interleaving of their threads. The library's own source is compiled here, on loom's primitives.

#![allow(dead_code, unused_imports, unused_macros, unsafe_code, missing_docs)]

#[path = "../src"]
mod library {
    pub mod coding;
    pub mod error;

    pub mod fork;

    pub mod engine {
        pub mod cursor;
        pub mod failure_state;
        pub mod fences;
        pub mod memtable;
        pub mod range_map;
        pub mod range_tombstones;
        pub mod scheduler;

        pub mod format {
            mod batch;
            mod blob;
            mod compression;
            mod entry;
            mod fields;
            mod key;
            mod keyspace_id;
            mod operands;
            mod range_tombstone;
            mod value;

            pub use {
                batch::*, blob::*, compression::*, entry::*, fields::*, key::*, keyspace_id::*,
                operands::*, range_tombstone::*, value::*,
            };
        }

        pub mod write_pipeline {
            pub mod group_commit;
            pub mod rotation;
        }
    }

    pub mod filter {
        mod hash;

        pub use hash::*;
    }

    pub mod sync {
        pub use loom::sync::{Condvar, Mutex, MutexGuard, atomic};
    }

    pub mod memory {
        mod arena;
        mod pages;

        pub use arena::{Arena, ArenaWriter};
        pub use loom::sync::atomic;

        pub const CACHE_LINE_BYTES: usize = 64;
        pub fn prefetch<T>(_: &T) {}
        pub fn prefetch_at(_: &[u8], _: usize) {}

        pub struct AtomicWords(Vec<atomic::AtomicU64>);

        impl AtomicWords {
            pub fn new(count: usize) -> std::io::Result<Self> {
                Ok(Self((0..count).map(|_| atomic::AtomicU64::new(0)).collect()))
            }

            pub fn use_huge_pages(&self, _: bool) {}
        }

        impl std::ops::Deref for AtomicWords {
            type Target = [atomic::AtomicU64];

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    }
}

use std::sync::Arc;

use library::*;
use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use engine::format::{BatchEncoder, Mutation, Sequence, Value};
use engine::memtable::{Capacity, MemtableWriter, Separation};
use engine::scheduler::{JobKind, Scheduler};
use engine::write_pipeline::group_commit::GroupCommit;
use engine::write_pipeline::rotation::RotationSlot;
use error::Error;
use filter::KeyHasher;

#[test]
fn memtable_reader_sees_each_published_write_and_no_part_of_a_later_one() {
    loom::model(|| {
        let (capacity, hasher) = (Capacity { entry_count: 3, size_bytes: 100 }, KeyHasher::new(1));
        let mut writer = MemtableWriter::new(capacity, Sequence::ZERO, &hasher).unwrap();
        let (memtable, visible) = (writer.get_memtable().clone(), Arc::new(AtomicU64::new(0)));
        let published = visible.clone();
        let writing = loom::thread::spawn(move || {
            for (key, value) in [(b"a", b"1"), (b"b", b"2"), (b"a", b"3")] {
                let mut batch = BatchEncoder::default();
                batch.push(None, Mutation { key, value: Value::Put(value) });
                writer.prepare_batch(batch.as_batch());
                writer.insert_batch(batch.as_batch(), Separation::NONE);
                published.store(writer.get_last_sequence().0, Ordering::Release);
            }
        });

        let sequence = visible.load(Ordering::Acquire);
        let found = memtable.get(b"a", hasher.hash_key(b"a"), Sequence(sequence)).next();
        let expected = [None, Some("1"), Some("1"), Some("3")][sequence as usize];
        assert_eq!(found.map(|entry| entry.value.get_payload()), expected.map(str::as_bytes));
        writing.join().unwrap();
    });
}

/// Loom cannot watch the arena's own bytes, so a cell that is written just before them stands in.
#[test]
fn arena_reader_sees_the_bytes_below_the_published_length() {
    loom::model(|| {
        let mut writer = memory::ArenaWriter::with_small_pages(8).unwrap();
        let (arena, cell) =
            (writer.arena().clone(), loom::sync::Arc::new(loom::cell::Cell::new(0)));
        let read = cell.clone();
        let reading = loom::thread::spawn(move || {
            arena.bytes().iter().for_each(|&byte| assert_eq!(byte, read.get()));
        });
        cell.set(7);
        writer.append([&[7]]);
        reading.join().unwrap();
    });
}

/// A WAL file, as the last sequence that was written to it and the last that was synced.
#[derive(Default)]
struct MockWal {
    written_sequence: AtomicU64,
    synced_sequence: AtomicU64,
}

fn sync_wals(wals: &[Arc<MockWal>]) -> error::Result<()> {
    for wal in wals {
        wal.synced_sequence.store(wal.written_sequence.load(Ordering::Relaxed), Ordering::Relaxed);
    }
    Ok(())
}

/// Two writers each append one record and wait for it to be durable. With `is_rotated`, each record
/// goes to a WAL of its own.
fn check_group_commit(is_rotated: bool) {
    loom::model(move || {
        let group_commit = Arc::new(GroupCommit::new(Sequence::ZERO));
        let wals = Arc::new([(); 2].map(|()| Arc::new(MockWal::default())));
        group_commit.add_file(wals[0].clone());
        let writer_lock = Arc::new(sync::Mutex::new(0));
        let write = move || {
            let get_wal = |sequence: u64| &wals[usize::from(is_rotated && sequence == 2)];
            let mut last_sequence = writer_lock.lock().unwrap();
            *last_sequence += 1;
            let sequence = *last_sequence;
            if is_rotated && sequence == 2 {
                group_commit.add_file(get_wal(sequence).clone());
            }
            get_wal(sequence).written_sequence.store(sequence, Ordering::Relaxed);
            group_commit.record_write(Sequence(sequence));
            drop(last_sequence);

            group_commit.sync_through(Sequence(sequence), sync_wals).unwrap();
            for earlier in 1..=sequence {
                assert!(get_wal(earlier).synced_sequence.load(Ordering::Relaxed) >= earlier);
            }
        };
        let other = loom::thread::spawn(write.clone());
        write();
        other.join().unwrap();
    });
}

#[test]
fn group_commit_returns_only_after_a_sync_that_covers_the_write() {
    check_group_commit(false);
}

#[test]
fn group_commit_also_syncs_the_wal_that_was_active_before_a_rotation() {
    check_group_commit(true);
}

#[test]
fn failed_sync_fails_every_waiting_writer_and_is_not_retried() {
    loom::model(|| {
        let group_commit = Arc::new(GroupCommit::<()>::new(Sequence::ZERO));
        group_commit.record_write(Sequence(2));
        let has_failed = Arc::new(AtomicBool::new(false));
        let sync = move |sequence| {
            // A retry would succeed, as fsync does once the kernel has dropped the dirty pages.
            let fail_once = |_: &[()]| match has_failed.swap(true, Ordering::Relaxed) {
                true => Ok(()),
                false => Err(Error::Stopped { cause: "EIO".into() }),
            };
            assert!(group_commit.sync_through(Sequence(sequence), fail_once).is_err());
            assert_eq!(group_commit.get_durable_sequence(), Sequence::ZERO);
        };
        let other_sync = sync.clone();
        let other = loom::thread::spawn(move || other_sync(1));
        sync(2);
        other.join().unwrap();
    });
}

/// A lost wake-up would leave both threads blocked, which loom reports as a deadlock.
#[test]
fn stalled_writer_and_flush_worker_hand_over_each_memtable_once() {
    loom::model(|| {
        let shared = Arc::new((Scheduler::new(false), RotationSlot::<u32, u32>::new()));
        let (scheduler, slot) = &*shared;
        slot.set_ready(1);
        let worker_shared = shared.clone();
        let worker = loom::thread::spawn(move || {
            let ((scheduler, slot), mut flushed) = (&*worker_shared, Vec::new());
            while scheduler.wait_for_request(JobKind::Flush, std::time::Duration::MAX).is_ok() {
                if let Some(memtable) = slot.get_immutable() {
                    flushed.push(memtable);
                    slot.set_ready(memtable + 2);
                    scheduler.notify_waiters();
                }
            }
            flushed
        });

        // Memtable `n` belongs to WAL `n`.
        for memtable in 0..2 {
            assert_eq!(slot.exchange(|_| memtable), Some(memtable + 1));
            scheduler.request_job(JobKind::Flush);
            scheduler.wait_until(|| Ok(slot.is_ready())).unwrap();
        }
        assert!(scheduler.close());
        assert_eq!(worker.join().unwrap(), [0, 1]);
    });
}
