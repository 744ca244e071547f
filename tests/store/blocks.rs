//! The placement of data blocks and history blocks in a table.

use skipstone::fs::MemoryFs;
use skipstone::{Background, Durability, Options};

use crate::fixtures::{STORE_PATH, find_part, format_key, list_files, read_file, write_file};

const PAGE_BYTES: u64 = 4096;

fn create_options() -> Options {
    Options::new().durability(Durability::Buffered).background(Background::Manual)
}

/// Returns the fraction of data blocks that lie within one page, and the data bytes per user byte.
fn measure_layout(value_bytes: usize) -> (f64, f64) {
    let db = create_options().open_in_memory().unwrap();
    (0..2000).for_each(|number| db.insert(format_key(number), vec![1; value_bytes]).unwrap());
    db.flush().unwrap();
    let table = db.tables().remove(0);
    let blocks = db.table_blocks(table.id, 0..usize::MAX).unwrap();
    let is_in_one_page = |start: u64, end: u64| start / PAGE_BYTES == (end - 1) / PAGE_BYTES;
    let count =
        blocks.iter().filter(|block| is_in_one_page(block.span.start, block.span.end)).count();
    (
        count as f64 / blocks.len() as f64,
        table.data_bytes as f64 / db.metrics().written_bytes as f64,
    )
}

#[test]
fn block_of_small_entries_lies_within_one_page() {
    for value_bytes in [10, 100, 200] {
        assert_eq!(measure_layout(value_bytes).0, 1.0, "for {value_bytes} bytes");
    }
}

#[test]
fn padding_takes_at_most_a_sixteenth_of_a_table() {
    for value_bytes in [700, 1400, 2100, 4200] {
        let space_ratio = measure_layout(value_bytes).1;
        assert!(space_ratio < 1.08, "{space_ratio} for {value_bytes} bytes");
    }
}

#[test]
fn old_entries_of_a_hot_key_are_read_only_by_the_snapshots_that_see_them() {
    let fs = MemoryFs::new();
    let db = create_options().cache_bytes(0).file_system(fs.clone()).open(STORE_PATH).unwrap();
    let create_value = |number: usize| format!("{number:0100}");
    let snapshots = Vec::from_iter((0..2000).map(|number| {
        db.insert("hot", create_value(number)).unwrap();
        db.snapshot()
    }));
    db.insert("neighbour", "").and_then(|()| db.flush()).and_then(|()| db.compact()).unwrap();

    let file = &list_files(&fs, ".sst")[0];
    assert!(find_part(&fs, file, "block 0").end <= PAGE_BYTES);
    assert_eq!(db.get("hot").unwrap().unwrap(), create_value(1999));
    assert_eq!((db.iter().try_count().unwrap(), db.metrics().history_block_reads), (2, 0));

    // One read of the key's history index, and one of a history block.
    assert_eq!(snapshots[7].get("hot").unwrap().unwrap(), create_value(7));
    assert_eq!(db.metrics().history_block_reads, 2);
    for (number, snapshot) in snapshots.iter().enumerate() {
        assert_eq!(snapshot.get("hot").unwrap().unwrap(), create_value(number));
        assert_eq!(snapshot.iter().next_back().unwrap().unwrap().1, create_value(number));
    }

    let mut bytes = read_file(&fs, file);
    bytes[100_000] ^= 1;
    write_file(&fs, file, &bytes);
    assert!(!db.verify().unwrap().is_sound());
}
