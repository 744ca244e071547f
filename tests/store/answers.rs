//! Known causes of wrong results in LSM stores. The model test reaches most of them by chance, and
//! these tests reach each deterministically.

use std::ops::Bound;

use skipstone::fs::MemoryFs;
use skipstone::{Background, Db, Iter};

use crate::fixtures::{
    STORE_PATH, collect_entries, create_small_options, format_key, insert_even_keys,
};

fn collect_keys(entries: impl Iterator<Item = <Iter as Iterator>::Item>) -> Vec<Vec<u8>> {
    entries.map(|entry| entry.unwrap().0.to_vec()).collect()
}

#[test]
fn deleted_key_stays_deleted_while_its_tombstone_is_compacted() {
    let db = create_small_options().background(Background::Manual).open_in_memory().unwrap();
    insert_even_keys(&db, 1000);
    db.compact().unwrap();
    db.remove(format_key(1000)).unwrap();
    let mut levels = Vec::new();
    for number in 0..3000 {
        db.insert(format_key(number * 7919 % 1000 * 2 + 1), "some other value").unwrap();
        while db.step().unwrap().is_some() {
            assert_eq!(db.get(format_key(1000)).unwrap(), None);
            levels.extend(
                db.tables().iter().find(|table| table.tombstones > 0).map(|table| table.level),
            );
        }
    }
    levels.dedup();
    assert!(levels.len() > 1, "the tombstone was only in {levels:?}");
}

#[test]
fn entries_of_a_key_stay_in_one_table_however_many_snapshots_need_them() {
    let db =
        create_small_options().memtable_bytes(8 << 20).table_bytes(1024).open_in_memory().unwrap();
    insert_even_keys(&db, 100);
    let snapshots_by_round = (0..1_000_000_u32).filter_map(|round| {
        db.insert(format_key(100), round.to_le_bytes()).unwrap();
        (round % 50 == 0).then(|| (round, db.snapshot()))
    });
    let snapshots: Vec<_> = snapshots_by_round.collect();
    db.compact().unwrap();
    assert_eq!(db.metrics().keys, 100);
    assert!(db.tables().len() > 1 && db.verify().unwrap().is_sound());
    for (round, snapshot) in snapshots.iter().step_by(97) {
        assert_eq!(snapshot.get(format_key(100)).unwrap().unwrap(), round.to_le_bytes()[..]);
    }
}

#[test]
fn snapshot_and_iterator_outlive_flushes_and_compactions() {
    let db = create_small_options().open_in_memory().unwrap();
    insert_even_keys(&db, 300);
    let (before, snapshot, entries) =
        (collect_entries(db.iter()).unwrap(), db.snapshot(), db.iter());
    (0..600).for_each(|number| db.remove(format_key(number)).unwrap());
    db.compact().unwrap();
    assert_eq!(
        [collect_entries(snapshot.iter()).unwrap(), collect_entries(entries).unwrap()],
        [before.clone(), before]
    );
    assert_eq!(db.iter().count(), 0);
}

#[test]
fn edge_case_keys_and_bounds_are_exact_in_a_memtable_and_in_tables() {
    let long = |last: &[u8]| [&[b'p'; 1000], last].concat();
    let short: [&[u8]; 4] = [b"", b"\0", b"\0\0", b"a"];
    let high: [&[u8]; 4] = [b"\xFE\xFF", b"\xFF", b"\xFF\0", b"\xFF\xFF"];
    let all = [short.map(Vec::from), [b"", &b"\0"[..], b"a", b"b"].map(long), high.map(Vec::from)]
        .concat();
    let db =
        create_small_options().memtable_bytes(1 << 20).table_bytes(1024).open_in_memory().unwrap();
    all.iter().for_each(|key| db.insert(key, key).unwrap());
    for _ in 0..2 {
        all.iter().for_each(|key| assert_eq!(db.get(key).unwrap().unwrap(), key));
        assert_eq!(collect_keys(db.iter()), all);
        assert_eq!(collect_keys(db.prefix(b"\xFF")), all[9..]);
        assert_eq!(collect_keys(db.prefix(b"\xFE\xFF").rev()), all[8..9]);
        assert_eq!(collect_keys(db.range("b".."a").chain(db.range("a".."a").rev())), all[..0]);
        assert_eq!(
            collect_keys(db.range::<&str>((Bound::Excluded(""), Bound::Included("a")))),
            all[1..4]
        );
        let mut ends = db.prefix(long(b""));
        let entries =
            [ends.next(), ends.next_back(), ends.next_back(), ends.next(), ends.next_back()];
        assert_eq!(
            collect_keys(entries.into_iter().flatten()),
            [4, 7, 6, 5].map(|at| all[at].clone())
        );
        db.compact().unwrap();
    }
}

#[test]
fn block_cache_serves_no_block_of_an_earlier_file_or_another_store() {
    let stores = [(); 2]
        .map(|()| create_small_options().file_system(MemoryFs::new()).open(STORE_PATH).unwrap());
    let value = |db: &Db| db.get("key").unwrap().unwrap();
    for round in 0..20 {
        for (number, db) in stores.iter().enumerate() {
            db.insert("key", [number as u8, round]).and_then(|()| db.compact()).unwrap();
        }
        assert_eq!(stores[0].tables()[0].id, stores[1].tables()[0].id);
        assert_eq!(
            [&stores[0], &stores[1], &stores[0]].map(value),
            [&[0, round][..], &[1, round], &[0, round]]
        );
    }
}

#[test]
fn insert_among_tombstones_during_a_scan_is_visible_to_the_next_scan() {
    let db = create_small_options().memtable_bytes(1 << 20).open_in_memory().unwrap();
    db.insert("first", "").unwrap();
    (0..200).for_each(|number| db.remove(format_key(number)).unwrap());
    let mut entries = db.iter();
    entries.next().unwrap().unwrap();
    db.insert(format_key(100), "").unwrap();
    assert_eq!((entries.count(), db.iter().count()), (0, 2));
}
