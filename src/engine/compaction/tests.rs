//! Data-driven tests of the pickers and of subcompaction splitting. They need no disk.
//!
//! A tree is written as levels, separated by `;`. A level lists its runs from the newest, separated
//! by `|`. A table is `id[first-last]`, then optionally `*KiB`, `t` if it holds only tombstones, and
//! `@newest_sequence`. A job is written as its kind, its upper runs, its lower tables and its target.

use std::sync::Arc;

use super::blob_pick::{BlobFileUsage, measure_blob_files, pick_blob_files};
use super::job::{CompactionJob, GcWatermark};
use super::pick::{fit_levels, pick_compaction, should_stall_writes};
use super::reclaim::pick_reclaiming_compaction;
use super::space_bound::{WriteLoad, compute_dead_bytes_limit};
use super::table_picker::pick_tables;
use crate::engine::format::{
    BlobFileMetadata, BlobReference, Sequence, TableId, TableMetadata, TableProperties, WalId,
};
use crate::engine::settings::{Compaction, CompactionPicker, Settings};
use crate::engine::version::{LevelMetadata, RunPosition};

/// The size of a memtable, and the default size of a table.
const TABLE_KIB: u64 = 100;

fn create_settings(compaction: Compaction) -> Settings {
    let memtable_bytes = TABLE_KIB << 10;
    Settings { compaction, memtable_bytes, level0_tables: 2, size_ratio: 3, ..Settings::default() }
}

fn parse_table(text: &str) -> Arc<TableMetadata> {
    let (id, rest) = text.split_once('[').unwrap();
    let (range, rest) = rest.split_once(']').unwrap();
    let (first_key, last_key) = range.split_once('-').unwrap();
    let (rest, sequence) = rest.split_once('@').unwrap_or((rest, "0"));
    let size_kib = rest.trim_matches(['*', 't']).parse().unwrap_or(TABLE_KIB);
    let properties = TableProperties {
        data_bytes: size_kib << 10,
        key_count: size_kib,
        tombstone_count: if rest.ends_with('t') { size_kib } else { 0 },
        newest_sequence: Sequence(sequence.parse().unwrap()),
        first_key: first_key.to_owned().into(),
        last_key: last_key.to_owned().into(),
        ..TableProperties::default()
    };
    let id = TableId(id.parse().unwrap());
    Arc::new(TableMetadata { id, properties, ..TableMetadata::default() })
}

fn parse_levels(text: &str) -> LevelMetadata {
    let parse_level = |level: &str| {
        let runs = level.split('|').filter(|run| !run.trim().is_empty());
        runs.map(|run| run.split_whitespace().map(parse_table).collect()).collect()
    };
    let levels = LevelMetadata { runs_by_level: text.split(';').map(parse_level).collect() };
    levels.validate().unwrap();
    levels
}

fn format_ids(tables: &[Arc<TableMetadata>]) -> String {
    Vec::from_iter(tables.iter().map(|table| table.id.0.to_string())).join(" ")
}

fn format_job(job: &CompactionJob) -> String {
    let upper = Vec::from_iter(job.upper.iter().map(|run| format_ids(run))).join(" | ");
    let RunPosition { level, older_runs } = job.target;
    let suffix = if job.is_bottommost { ", bottommost" } else { "" };
    format!(
        "{:?} [{upper}] + [{}] -> L{level}.{older_runs}{suffix}",
        job.kind,
        format_ids(&job.lower)
    )
}

/// Each case is a tree, and the job that is picked for it.
fn check_picks(compaction: Compaction, cases: &[(&str, &str)]) {
    let watermark = GcWatermark::default();
    for (tree, expected) in cases {
        let job =
            pick_compaction(&parse_levels(tree), &create_settings(compaction), &watermark, &|_| 0);
        assert_eq!(job.as_ref().map_or("none".into(), format_job), *expected, "for {tree}");
    }
}

#[test]
fn leveled_picker_merges_a_full_level_0_with_the_tables_that_it_overlaps() {
    check_picks(
        Compaction::Leveled,
        &[
            ("", "none"),
            ("7[a-m]; 3[a-f] 4[g-z]", "none"),
            ("7[a-m] | 6[c-z]; 3[a-f] 4[g-z]", "Merge [7 | 6] + [3 4] -> L1.0, bottommost"),
            ("7[h-j] | 6[g-k]; 3[a-f] 4[g-m] 5[n-z]", "Merge [7 | 6] + [4] -> L1.0, bottommost"),
            ("7[a-m] | 6[c-z]; 3[a-z]; 1[a-z]*900", "Merge [7 | 6] + [3] -> L1.0"),
            // The small neighbours of the overlap are merged too.
            (
                "7[h-j] | 6[g-k]; 3[a-f]*5 4[g-m] 5[n-z]*5",
                "Merge [7 | 6] + [3 4 5] -> L1.0, bottommost",
            ),
            // Tiny flushes become one run of level 0.
            ("7[a-m]*2 | 6[c-z]*2; 3[a-z]", "Merge [7] + [6] -> L0.0"),
        ],
    );
}

#[test]
fn table_that_overlaps_nothing_is_moved_unless_it_is_small_or_has_tombstones() {
    check_picks(
        Compaction::Leveled,
        &[
            ("7[p-q] | 6[m-n]; 3[a-f]", "Move [7 | 6] + [] -> L1.0, bottommost"),
            ("7[p-q]*5 | 6[m-n]; 3[a-f]", "Merge [7 | 6] + [] -> L1.0, bottommost"),
            ("7[p-q]t | 6[m-n]; 3[a-f]", "Merge [7 | 6] + [] -> L1.0, bottommost"),
            ("7[n-q] | 6[m-n]; 3[a-f]", "Merge [7 | 6] + [] -> L1.0, bottommost"),
        ],
    );
}

#[test]
fn leveled_picker_takes_the_table_with_the_least_overlap_from_the_fullest_level() {
    check_picks(
        Compaction::Leveled,
        &[
            ("; 5[a-f] 6[g-m]; 1[a-f]*400 2[g-m]*100 3[n-z]*400", "none"),
            (
                "; 5[a-f] 6[g-m] 7[n-z]*150; 1[a-f]*400 2[g-m]*100 3[n-z]*400",
                "Merge [6] + [2] -> L2.0, bottommost",
            ),
            (
                "9[a-z] | 8[a-z] | 4[a-z]; 5[a-f] 6[g-m] 7[n-z]*150; 1[a-z]*900",
                "Merge [9 | 8 | 4] + [5 6 7] -> L1.0",
            ),
            // A level that a tiered store left with several runs.
            ("; 5[a-z] | 4[a-z]; 1[a-z]*900", "Merge [5] + [4] -> L1.0"),
        ],
    );
}

#[test]
fn tiered_picker_merges_a_full_level_into_a_new_run_of_the_next() {
    check_picks(
        Compaction::Tiered,
        &[
            ("7[a-z]; 5[a-z] | 4[a-z]", "none"),
            ("7[a-z] | 6[a-z]; 5[a-z] | 4[a-z]", "Merge [7 | 6] + [] -> L1.2"),
            ("7[a-z]; 6[a-z] | 5[a-z] | 4[a-z]", "Merge [6 | 5 | 4] + [] -> L2.0, bottommost"),
        ],
    );
}

#[test]
fn lazy_leveled_picker_tiers_every_level_but_the_last() {
    check_picks(
        Compaction::LazyLeveled,
        &[
            ("7[a-z]; 5[a-z] | 4[a-z]; 1[a-z]*900", "none"),
            ("7[a-z] | 6[a-z]; 1[a-z]", "Merge [7 | 6] + [1] -> L1.0, bottommost"),
            ("7[a-z] | 6[a-z]; 5[a-z]; 1[a-z]*900", "Merge [7 | 6] + [] -> L1.1"),
            (
                "; 6[a-z] | 5[a-z] | 4[a-z]; 1[a-z]*900",
                "Merge [6 | 5 | 4] + [1] -> L2.0, bottommost",
            ),
            // A last level that a tiered store left with several runs.
            ("; ; 2[a-z] | 1[a-z]", "Merge [2] + [1] -> L2.0, bottommost"),
        ],
    );
}

#[test]
fn each_table_picker_takes_its_own_table() {
    use CompactionPicker::*;
    let upper = "13[a-b] 11[c-d] 14[e-f]t 15[g-h] 16[i-j]";
    let count_filter_checks = |table: &TableMetadata| u64::from(table.id.0 != 15);
    for (picker, lower, expected) in [
        (LeastOverlap, "1[a-h] 2[i-j]*50", "16"),
        (Oldest, "1[a-j]", "11"),
        (Coldest, "1[a-j]", "15"),
        (MostTombstones, "1[a-j]", "14"),
        (WholeLevel, "1[a-j]", "13 11 14 15 16"),
        (RoundRobin, "9[a-c] 1[d-j]", "11"),
        (RoundRobin, "1[a-c] 9[d-f] 2[g-j]", "15"),
        (RoundRobin, "1[a-c] 9[d-j]", "13"),
    ] {
        let levels = parse_levels(&format!("; {upper}; {lower}"));
        let [run, next_run] = [1, 2].map(|level| levels.get_run(RunPosition::oldest(level)));
        let tables = pick_tables(picker, run, next_run, &count_filter_checks);
        assert_eq!(format_ids(tables), expected, "{picker:?} above {lower}");
    }
}

#[test]
fn level_numbers_follow_the_size_of_the_last_level() {
    for (compaction, tree, expected) in [
        (Compaction::Leveled, "; 1[a-z]*299", [1]),
        (Compaction::Leveled, "; 1[a-z]*300", [2]),
        (Compaction::Leveled, "; 1[a-z]*2400", [3]),
        (Compaction::Leveled, "; ; ; 1[a-z]*100", [1]),
        (Compaction::Tiered, "; ; ; 1[a-z]*200", [1]),
        (Compaction::Tiered, "; 1[a-z]*601", [2]),
    ] {
        let mut levels = parse_levels(tree);
        fit_levels(&mut levels, &create_settings(compaction));
        assert_eq!(levels.list_level_numbers(), expected, "for {tree}");
    }
}

#[test]
fn writes_stall_at_five_times_the_runs_that_fill_level_0() {
    let is_stalled = |run_count: u64| {
        let tree = Vec::from_iter((1..=run_count).map(|id| format!("{id}[a-z]"))).join("|");
        should_stall_writes(&parse_levels(&tree), &create_settings(Compaction::Leveled))
    };
    assert_eq!([9, 10].map(is_stalled), [false, true]);
}

/// Merges all runs of `tree`. Each subcompaction is written as its key range and the inputs that
/// have been consumed once it is committed.
fn split_full_merge(tree: &str) -> Vec<String> {
    let job = CompactionJob::merge_all(&parse_levels(tree)).unwrap();
    let format_key = |key: &[u8]| String::from_utf8_lossy(key).into_owned();
    Vec::from_iter(job.split_into_subcompactions().iter().map(|subcompaction| {
        let start = format_key(&subcompaction.range.start);
        let end = format_key(subcompaction.range.end.as_deref().unwrap_or_default());
        format!("{start}..{end}: {}", format_ids(&job.list_consumed_inputs(subcompaction)))
    }))
}

#[test]
fn upper_table_is_consumed_only_after_every_older_table_that_it_overlaps() {
    let run = "1[a-a] 2[b-b] 3[c-c] 4[d-d] 5[e-e] 6[f-f] 7[g-g] 8[h-h] 9[m-m] 10[n-n]";
    for (upper, expected) in [
        ("20[a-z]", ["..m: 1 2 3 4 5 6 7 8", "m..: 9 10 20"]),
        ("20[a-c] 21[d-m]", ["..m: 1 2 3 4 5 6 7 8 20", "m..: 9 10 20 21"]),
        // Removing table 31 early would expose the entries of table 20.
        ("30[a-b] 31[d-e] | 20[c-z]", ["..m: 1 2 3 4 5 6 7 8 30", "m..: 9 10 20 30 31"]),
    ] {
        assert_eq!(split_full_merge(&format!("{upper}; {run}")), expected, "for {upper}");
    }
    // Without lower tables, the longest upper run gives the boundaries.
    assert_eq!(
        split_full_merge(&format!("20[a-z] | {run}")),
        ["..m: 1 2 3 4 5 6 7 8", "m..: 1 2 3 4 5 6 7 8 9 10 20"]
    );
    assert_eq!(split_full_merge("20[a-z]; 1[a-m] 2[n-z]"), ["..: 1 2 20"]);
}

#[test]
fn reclaiming_compaction_takes_a_table_toward_the_entries_that_it_hides() {
    use Compaction::{Leveled, Tiered};
    for (compaction, tree, expected) in [
        (Leveled, "; 1[a-z]", "none"),
        // Level 0 goes down whole, since an older run of it may overlap table 7.
        (Leveled, "8[a-c] | 7[a-f]t; 1[a-f] 2[g-z]", "Merge [8 | 7] + [1] -> L1.0, bottommost"),
        (Leveled, "7[a-f]t", "Merge [7] + [] -> L1.0, bottommost"),
        (Leveled, "; 6[a-f] 7[g-m]t; 1[a-f] 2[g-z]", "Merge [7] + [2] -> L2.0, bottommost"),
        (Leveled, "; 7[a-f]t; 3[a-z]; 1[a-z]", "Merge [7] + [3] -> L2.0"),
        (Leveled, "; 7[a-f]; 3[g-z]; 1[a-z]", "Move [7] + [] -> L2.0"),
        (Leveled, "8[a-z]; 7[a-m]t@9 2[n-z]", "Merge [] + [7] -> L1.0, bottommost"),
        // A level that a tiered store left with several runs.
        (Leveled, "; 7[a-z] | 4[a-z]; 1[a-z]", "Merge [7 | 4] + [1] -> L2.0, bottommost"),
        (Tiered, "8[a-z]; 7[a-c]t; 1[a-z]", "Merge [8 | 7] + [1] -> L2.0, bottommost"),
    ] {
        let settings = create_settings(compaction);
        let job = pick_reclaiming_compaction(&parse_levels(tree), &settings, TableId(7));
        assert_eq!(job.as_ref().map_or("none".into(), format_job), expected, "for {tree}");
    }
}

#[test]
fn dead_bytes_limit_follows_the_policy_and_the_write_load() {
    use Compaction::{Leveled, Tiered};
    // Level 0 holds 200 KiB. The limits are those of an idle store and of a busy one.
    for (compaction, size_ratio, total_kib, expected_kib) in [
        (Leveled, 10, 0, [128, 128]),
        (Leveled, 10, 140, [128, 128]),
        // The limit of a small store is a fraction of its size.
        (Leveled, 10, 300, [150, 253]),
        (Leveled, 1000, 200, [128, 175]),
        (Leveled, 10, 1_000_000, [143_028, 538_553]),
        (Leveled, 3, 1_000_000, [365_206, 611_728]),
        (Leveled, 2, 1_000_000, [500_000, 677_483]),
        (Tiered, 10, 1_000_000, [500_000, 666_733]),
    ] {
        let settings = Settings { size_ratio, ..create_settings(compaction) };
        let limits_kib = [WriteLoad::Idle, WriteLoad::Busy]
            .map(|load| compute_dead_bytes_limit(total_kib << 10, &settings, load) >> 10);
        assert_eq!(limits_kib, expected_kib, "for {compaction:?}, {size_ratio}, {total_kib} KiB");
    }
}

/// Each case is a list of blob files as `live KiB/total KiB`, the excess garbage in KiB, and the
/// picked files, which are numbered from 1.
fn check_blob_picks(cases: &[(&str, u64, &[u64])]) {
    let parse_file = |(text, number): (&str, u64)| {
        let (live_kib, total_kib) = text.split_once('/').unwrap();
        let [live_bytes, file_bytes] =
            [live_kib, total_kib].map(|kib| kib.parse::<u64>().unwrap() << 10);
        BlobFileUsage {
            file: BlobFileMetadata::for_wal(WalId(number), file_bytes).into(),
            live_bytes,
        }
    };
    for &(files, excess_kib, expected) in cases {
        let usages = files.split_whitespace().zip(1..).map(parse_file).collect();
        let settings = create_settings(Compaction::Leveled);
        let picked = pick_blob_files(usages, excess_kib << 10, &settings);
        let numbers = Vec::from_iter(picked.iter().map(|usage| usage.file.number));
        assert_eq!(numbers, expected, "for {files} with {excess_kib} KiB of excess");
    }
}

#[test]
fn dead_blob_files_are_picked_first_and_alone() {
    check_blob_picks(&[
        ("", 50, &[]),
        ("0/100 1/100 0/5", 0, &[1, 3]),
        ("0/100 1/100 0/5", 500, &[1, 3]),
    ]);
}

#[test]
fn emptiest_blob_files_are_picked_until_the_excess_is_freed_or_the_output_is_full() {
    check_blob_picks(&[
        ("50/100 20/100 90/100", 0, &[]),
        ("50/100 20/100 90/100", 80, &[2]),
        ("50/100 20/100 90/100", 81, &[2, 1]),
        // The live fraction decides, and not the live bytes.
        ("20/25 60/300", 1, &[2]),
        ("60/100 50/100 70/100", 500, &[2, 1]),
        ("500/1000", 1, &[1]),
        ("10/10 20/30", 500, &[2]),
    ]);
}

#[test]
fn small_blob_files_are_merged_once_eight_have_similar_sizes() {
    check_blob_picks(&[
        (&"1/1 ".repeat(7), 0, &[]),
        (&"1/1 ".repeat(8), 0, &[1, 2, 3, 4, 5, 6, 7, 8]),
        // The largest input would be more than half of the output.
        (&("1/1 ".repeat(7) + "8/8"), 0, &[]),
        (&("1/1 ".repeat(8) + "9/9"), 0, &[1, 2, 3, 4, 5, 6, 7, 8]),
        // An eighth of a memtable is not small.
        (&"13/13 ".repeat(20), 0, &[]),
        (&"12/12 ".repeat(20), 0, &[1, 2, 3, 4, 5, 6, 7, 8, 9]),
    ]);
}

#[test]
fn live_bytes_of_a_blob_file_are_the_references_to_its_origins() {
    // Each run has one table, with these origins and their referenced bytes.
    let runs = [[(1, 10), (3, 70)], [(2, 20), (3, 70)]].into_iter().zip(7..).map(|(pairs, id)| {
        let mut table = TableMetadata::clone(&parse_table(&format!("{id}[a-z]")));
        let references =
            pairs.map(|(origin, blob_bytes)| BlobReference { origin, blob_bytes, list_bytes: 1 });
        table.properties.blob_references = references.into();
        [Arc::new(table)].into_iter().collect()
    });
    let files = [vec![1, 2], vec![3], vec![4]].map(|origins| {
        Arc::new(BlobFileMetadata { data_bytes: 100, origins, ..BlobFileMetadata::default() })
    });
    let usages = measure_blob_files(&LevelMetadata { runs_by_level: vec![runs.collect()] }, &files);
    // An unfinished compaction repeats references, so their sum may exceed the file's size.
    assert_eq!(Vec::from_iter(usages.iter().map(|usage| usage.live_bytes)), [30, 100, 0]);
}

#[test]
fn level_0_tables_on_one_side_of_a_gap_are_compacted_without_the_others() {
    check_picks(
        Compaction::Leveled,
        &[
            (
                "9[a-a]*1 8[x-y] | 7[a-a]*1 6[v-w]; 1[a-a]*1 2[b-f] 3[g-u]",
                "Merge [9 | 7] + [1] -> L1.0, bottommost",
            ),
            (
                "9[a-a]*1 8[x-y] | 6[v-w]; 1[a-a]*1 2[b-f] 3[g-u]",
                "Move [8 | 6] + [] -> L1.0, bottommost",
            ),
            // Table 8 spans the gap.
            (
                "8[a-y] | 7[a-a]*1 6[v-w]; 1[a-a]*1 2[b-f] 3[g-u]",
                "Merge [8 | 7 6] + [1 2 3] -> L1.0, bottommost",
            ),
        ],
    );
}

#[test]
fn runs_flushed_during_a_long_job_are_merged_before_writes_stall() {
    let pick = |flushed: &str, last_level_kib: u32| {
        let older = format!("2[a-z]; 1[a-z]{last_level_kib}");
        let running = CompactionJob::merge_all(&parse_levels(&older)).unwrap();
        let job = super::pick::pick_stall_relief(
            &parse_levels(&format!("{flushed} | {older}")),
            &create_settings(Compaction::Leveled),
            &running,
        );
        job.as_ref().map(format_job)
    };
    let flushed = "8[a-z]1 | 7[a-z]1 | 6[a-z]1 | 5[a-z]1 | 4[a-z]1 | 3[a-z]100";
    assert_eq!(pick(flushed, 10_000).unwrap(), "Merge [8 | 7 | 6 | 5] + [4] -> L0.2");
    assert_eq!(pick(flushed, 100), None);
    assert_eq!(pick(flushed.split_once(" | ").unwrap().1, 10_000), None);
}
