//! Every workload that `generator` draws stays within the bounds of DESIGN.md: on disk space, on bytes
//! written, on the entries that a read visits, and on memory.

mod generator;

use generator::{CACHE_BYTES, MEMTABLE_BYTES, Phase, Workload};
use skipstone::{Compaction, Settings};

use crate::fixtures::{STORE_PATH, copy_fs, disk_bytes, for_each_seed, format_key};

const PHASE_COUNT: usize = 4;
/// A repeated scan steps over fewer consecutive tombstones than this, and seeks past more.
const MAX_TOMBSTONES_PER_KEY: u64 = 32;

#[test]
fn drawn_workloads_stay_within_their_bounds() {
    for_each_seed(4, |seed| {
        let mut workload = Workload::new(seed);
        for phase_index in 0..PHASE_COUNT {
            let phase = Phase::draw(&mut workload.random, phase_index == 0);
            println!("seed {seed}: {phase:?}");
            workload.run_phase(phase, check_busy_space);
            check_reads(&mut workload);
            check_memory(&workload);
            workload.snapshots.clear();
            workload.db.settle().unwrap();
            check_settled_space(&workload);
            check_written_bytes(&workload);
        }
    });
}

#[track_caller]
fn assert_at_most(name: &str, actual: u64, limit: f64) {
    assert!(actual as f64 <= limit, "{name}: {actual} exceeds {limit:.0}");
}

/// The disk space that a settled store may take for each byte of its fully compacted size.
fn compute_settled_ratio(settings: &Settings) -> f64 {
    let size_ratio = f64::from(settings.size_ratio);
    match settings.compaction {
        Compaction::Tiered => 2.2,
        _ => 1.1 * size_ratio / (size_ratio - 1.0),
    }
}

fn compute_level0_bytes(settings: &Settings) -> f64 {
    f64::from(settings.level0_tables) * MEMTABLE_BYTES as f64
}

/// The levels below level 0 of a store that has `size_bytes`.
fn compute_level_count(settings: &Settings, size_bytes: u64) -> f64 {
    let growth = (size_bytes as f64 / compute_level0_bytes(settings)).max(1.0);
    1.0 + growth.log(settings.size_ratio.into()).ceil()
}

fn check_busy_space(workload: &mut Workload) {
    workload.db.flush().unwrap();
    let settings = workload.db.settings();
    let needed_bytes = workload.live_bytes
        + workload.snapshots.iter().map(|snapshot| snapshot.held_bytes).sum::<u64>();
    let limit = (compute_settled_ratio(&settings) + 1.5) * needed_bytes as f64
        + 2.0 * compute_level0_bytes(&settings);
    assert_at_most("busy disk bytes", disk_bytes(&workload.fs) as u64, limit);
}

fn check_settled_space(workload: &Workload) {
    let (settings, copy) = (workload.db.settings(), copy_fs(&workload.fs));
    let settled_bytes = disk_bytes(&workload.fs) as u64;
    let db = workload.options.clone().file_system(copy.clone()).open(STORE_PATH).unwrap();
    let before = db.metrics();
    db.compact().unwrap();
    let limit = compute_settled_ratio(&settings) * disk_bytes(&copy) as f64
        + 2.0 * compute_level0_bytes(&settings);
    assert_at_most("settled disk bytes", settled_bytes, limit);

    // An appended operand counts at its stored size, which is up to twice what it adds to its value.
    let lists = before.keyspaces.iter().find(|keyspace| keyspace.name == "lists").unwrap();
    let stored_bytes = (before.live_bytes + before.dead_bytes) as f64;
    let error_bytes = before.live_bytes.abs_diff(db.metrics().live_bytes);
    assert_at_most(
        "error of live_bytes",
        error_bytes,
        0.1 * stored_bytes + lists.bytes as f64 / 2.0 + 1000.0,
    );
}

fn check_written_bytes(Workload { db, written_bytes, .. }: &Workload) {
    let (settings, metrics) = (db.settings(), db.metrics());
    let level_count = compute_level_count(&settings, *written_bytes);
    let leveled_write_count = f64::from(settings.size_ratio + 1) / 2.0;
    let write_count = 3.0
        + match settings.compaction {
            Compaction::Tiered => level_count,
            Compaction::LazyLeveled => level_count - 1.0 + leveled_write_count,
            _ => level_count * leveled_write_count,
        };
    let file_bytes = metrics.flushed_bytes
        + metrics.compaction_written_bytes
        + metrics.blob_collection_written_bytes;
    assert_at_most("written bytes", file_bytes, write_count * *written_bytes as f64);
}

fn check_reads(Workload { db, keyspaces, random, written_bytes, .. }: &mut Workload) {
    const READ_COUNT: u64 = 20;
    const SCAN_KEY_COUNT: usize = 10;
    let (settings, run_count) = (db.settings(), db.metrics().runs);
    let runs_per_level =
        if settings.compaction == Compaction::Leveled { 1 } else { settings.size_ratio - 1 };
    let lower_run_count =
        f64::from(runs_per_level) * compute_level_count(&settings, *written_bytes);
    assert_at_most("runs", run_count, f64::from(settings.level0_tables - 1) + lower_run_count);

    for keyspace in keyspaces.iter() {
        let keys = Vec::from_iter((0..READ_COUNT).map(|_| random.u32(..30_000) >> random.u32(..8)));
        let before = db.metrics();
        for key in &keys {
            let is_found = keyspace.handle.contains_key(format_key(*key)).unwrap();
            assert_eq!(is_found, keyspace.sizes.contains_key(key));
        }
        assert_at_most(
            "blocks of gets",
            db.metrics().block_reads - before.block_reads,
            2.0 * READ_COUNT as f64,
        );

        let scan_all = || {
            for &key in &keys {
                let forward = keyspace.handle.range(format_key(key)..).keys().take(SCAN_KEY_COUNT);
                let backward =
                    keyspace.handle.range(..format_key(key)).keys().rev().take(SCAN_KEY_COUNT);
                let expected = keyspace.sizes.range(key..).take(SCAN_KEY_COUNT);
                let expected =
                    expected.chain(keyspace.sizes.range(..key).rev().take(SCAN_KEY_COUNT));
                assert!(
                    forward
                        .chain(backward)
                        .map(Result::unwrap)
                        .eq(expected.map(|(&key, _)| format_key(key)))
                );
            }
            db.metrics()
        };
        let (first, second) = (scan_all(), scan_all());
        let step_count = 2 * READ_COUNT * (SCAN_KEY_COUNT as u64 + 1);
        assert_at_most(
            "tombstones of scans",
            second.scan_tombstones - first.scan_tombstones,
            (step_count * MAX_TOMBSTONES_PER_KEY) as f64,
        );
        assert_at_most(
            "blocks of scans",
            second.scan_block_reads - first.scan_block_reads,
            (2 * step_count * run_count) as f64,
        );
    }
}

fn check_memory(Workload { db, .. }: &Workload) {
    db.tables();
    let metrics = db.metrics();
    let table_count = metrics.tables as f64;
    assert_at_most("memtable bytes", metrics.memtable_bytes, 2.0 * MEMTABLE_BYTES as f64);
    assert_at_most("cache bytes", metrics.cache_bytes, CACHE_BYTES as f64);
    assert_at_most(
        "filter bytes",
        metrics.filter_bytes,
        1.25 * metrics.keys as f64 + 82.0 * table_count,
    );
    assert_at_most(
        "index bytes",
        metrics.index_bytes,
        metrics.file_bytes as f64 / 64.0 + 512.0 * table_count,
    );
}
