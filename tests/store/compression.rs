//! LZ4 shrinks compressible tables, and changes no read result.

use skipstone::fs::MemoryFs;
use skipstone::{Compression, Db};

use crate::fixtures::{
    STORE_PATH, collect_entries, create_small_options, format_key, list_files, read_file,
    write_file,
};

fn create_store(fs: &MemoryFs, compression: Compression, noisy_bytes: usize) -> Db {
    let options =
        create_small_options().memtable_bytes(1 << 20).block_bytes(4096).compression(compression);
    let (db, mut random) =
        (options.file_system(fs.clone()).open(STORE_PATH).unwrap(), fastrand::Rng::with_seed(1));
    for number in 0..1000 {
        let mut value = [0; 200];
        random.fill(&mut value[..noisy_bytes]);
        db.insert(format_key(number), value).unwrap();
    }
    db.flush().map(|()| db).unwrap()
}

#[test]
fn compressible_blocks_shrink_and_incompressible_blocks_are_stored_raw() {
    // Only a table without compression pads its blocks to page boundaries.
    for (noisy_bytes, shares) in [(0, 0.0..=0.1), (100, 0.5..=0.6), (190, 0.96..=1.0)] {
        let [raw, packed] = [Compression::None, Compression::Lz4]
            .map(|compression| create_store(&MemoryFs::new(), compression, noisy_bytes));
        let share = packed.tables()[0].data_bytes as f64 / raw.tables()[0].data_bytes as f64;
        assert!(shares.contains(&share), "{share}");
        assert_eq!(
            packed.get_many((0..1000).map(format_key)).unwrap(),
            raw.get_many((0..1000).map(format_key)).unwrap()
        );
    }
}

#[test]
fn salvage_finds_compressed_blocks_without_an_index() {
    let fs = MemoryFs::new();
    let db = create_store(&fs, Compression::Lz4, 100);
    let (expected, data_bytes) = (collect_entries(db.iter()).unwrap(), db.tables()[0].data_bytes);
    db.close().unwrap();
    let table = &list_files(&fs, ".sst")[0];
    write_file(&fs, table, &read_file(&fs, table)[..data_bytes as usize]);
    let options = create_small_options().file_system(fs);
    options.salvage(STORE_PATH, "new").unwrap();
    assert_eq!(collect_entries(options.open("new").unwrap().iter()).unwrap(), expected);
}
