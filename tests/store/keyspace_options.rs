//! A keyspace's own options persist, and reach its tables and no others.

use std::time::Duration;

use skipstone::fs::MemoryFs;
use skipstone::{
    Compression, Db, FilterKind, Keyspace, KeyspaceOptions, MergeOperator, Options, PrefixRule,
    TableMetrics,
};

use crate::fixtures::{STORE_PATH, copy_fs, create_small_options, format_key};

fn create_options(fs: &MemoryFs) -> Options {
    create_small_options().memtable_bytes(4 << 20).block_bytes(4096).file_system(fs.clone())
}

fn insert_keys(keyspace: &Keyspace) {
    (0..2000).for_each(|number| keyspace.insert(format_key(number), [0; 100]).unwrap());
}

/// Returns the table of `keyspace`, which must be its only one and hold no other keyspace.
#[track_caller]
fn get_own_table(db: &Db, keyspace: &Keyspace) -> TableMetrics {
    let numbers = |table: &TableMetrics| table.first_keyspace..=table.last_keyspace;
    let mut tables = db.tables();
    tables.retain(|table| numbers(table).contains(&keyspace.number()));
    assert!(tables.len() == 1 && numbers(&tables[0]).count() == 1, "{tables:?}");
    tables.remove(0)
}

#[test]
fn options_persist_and_unset_ones_follow_the_store() {
    for run_step in [Db::sync, Db::compact] {
        // The stored options are longer than the blob threshold.
        let fs = MemoryFs::new();
        let db = create_options(&fs).blob_threshold_bytes(32).open(STORE_PATH).unwrap();
        let options = KeyspaceOptions::new().filter(FilterKind::Ribbon).ttl(Duration::from_secs(5));
        db.open_keyspace("own", options).unwrap();
        db.open_keyspace("own", KeyspaceOptions::new().merge_operator(MergeOperator::Append))
            .and_then(|keyspace| keyspace.clear())
            .and_then(|()| run_step(&db))
            .unwrap();

        let db = create_options(&copy_fs(&fs)).bits_per_key(7.0).open(STORE_PATH).unwrap();
        let mut expected = db.settings();
        (expected.filter, expected.ttl) = (FilterKind::Ribbon, Some(Duration::from_secs(5)));
        expected.merge_operator = Some(MergeOperator::Append);
        assert_eq!(db.keyspace("own").unwrap().settings(), expected);
        assert_eq!((db.settings().ttl, expected.bits_per_key), (None, 7.0));
        db.remove_keyspace("own").unwrap();
        assert_eq!(db.keyspace("own").unwrap().settings(), db.settings());
    }
}

#[test]
fn invalid_options_are_refused_and_create_no_keyspace() {
    let db = create_small_options().open_in_memory().unwrap();
    for options in
        [KeyspaceOptions::new().bits_per_key(-1.0), KeyspaceOptions::new().block_bytes(1)]
    {
        assert!(db.open_keyspace("own", options).is_err());
    }
    assert_eq!(db.keyspaces().len(), 1);
}

#[test]
fn options_reach_the_tables_of_flushes_and_compactions() {
    let db = create_options(&MemoryFs::new()).open(STORE_PATH).unwrap();
    let options = KeyspaceOptions::new;
    let rule = PrefixRule::Fixed(8);
    let keyspaces = [
        ("filter", options().filter(FilterKind::Classic).bits_per_key(20.0).prefix_filter(rule)),
        ("plain", options()),
        ("compressed", options().compression(Compression::Lz4)),
        ("blobs", options().blob_threshold_bytes(50).block_bytes(256)),
    ]
    .map(|(name, options)| db.open_keyspace(name, options).unwrap());
    keyspaces.iter().for_each(insert_keys);
    for run_step in [Db::flush, Db::compact] {
        run_step(&db).unwrap();
        let [filter, plain, compressed, blobs] =
            keyspaces.each_ref().map(|keyspace| get_own_table(&db, keyspace));
        assert_eq!((filter.filter, filter.prefix_filter), (Some(FilterKind::Classic), Some(rule)));
        assert_eq!((plain.filter, plain.prefix_filter), (Some(FilterKind::Bloom), None));
        assert!(filter.filter_bytes >= 5000 && plain.filter_bytes < 3000);
        assert!(compressed.data_bytes < plain.data_bytes / 3);
        assert_eq!((blobs.blob_bytes, plain.blob_bytes), (200_000, 0));
        assert!(blobs.blocks > 2 * plain.blocks);
    }
}

#[test]
fn refilter_gives_each_table_the_filter_of_its_keyspace() {
    let fs = MemoryFs::new();
    let open_keyspaces = |db: &Db, kind| {
        let own = db.open_keyspace("own", KeyspaceOptions::new().filter(kind)).unwrap();
        [own, db.keyspace("plain").unwrap()]
    };
    let db = create_options(&fs).open(STORE_PATH).unwrap();
    open_keyspaces(&db, FilterKind::Classic).iter().for_each(insert_keys);
    db.flush().and_then(|()| db.close()).unwrap();

    let db = create_options(&fs).filter(FilterKind::Classic).open(STORE_PATH).unwrap();
    let keyspaces = open_keyspaces(&db, FilterKind::Ribbon);
    db.refilter().unwrap();
    let kinds = keyspaces.map(|keyspace| get_own_table(&db, &keyspace).filter);
    assert_eq!(kinds, [Some(FilterKind::Ribbon), Some(FilterKind::Classic)]);
    db.reset_metrics();
    db.refilter().unwrap();
    assert_eq!(db.metrics().refilter_written_bytes, 0);
}
