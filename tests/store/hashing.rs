//! The hash function is a secret of each store, and differs from table to table.

use skipstone::filter::{BloomFilter, Filter, KeyHash};
use skipstone::{Background, Db, Durability, Options};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fixtures::{create_small_options, format_key, insert_even_keys};

/// The first word of XXH3's public secret.
const PUBLIC_SECRET_WORD: [u8; 8] = *b"\xB8\xFE\x6C\x39\x23\xA4\x4B\xBE";

/// XXH3 ignores `number` if its secret starts with `secret_word`.
fn create_colliding_key(secret_word: [u8; 8], number: u64) -> Vec<u8> {
    [&secret_word[..], &number.to_be_bytes(), &[0; 16]].concat()
}

fn open_with_default_hash() -> Db {
    Options::new().durability(Durability::Buffered).open_in_memory().unwrap()
}

#[test]
fn keys_that_collide_under_the_public_hash_pass_filters_at_the_usual_rate() {
    let create_key = |number| create_colliding_key(PUBLIC_SECRET_WORD, number);
    assert_eq!(KeyHash::of(&create_key(1)), KeyHash::of(&create_key(2)));
    for db in [open_with_default_hash(), create_small_options().open_in_memory().unwrap()] {
        (0..3000).for_each(|number| db.insert(create_key(2 * number), "").unwrap());
        db.compact().unwrap();
        (0..3000).for_each(|number| assert!(!db.contains_key(create_key(2 * number + 1)).unwrap()));
        assert!(db.metrics().false_positives < 100, "{}", db.metrics().false_positives);
    }
}

#[test]
fn keys_that_share_a_hash_stay_distinct() {
    let secret_word = xxh3_64_with_seed(&[0; 8], 7).to_le_bytes();
    let [a, b, c] = [1, 2, 3].map(|number| create_colliding_key(secret_word, number));
    let db = create_small_options().hash_seed(7).open_in_memory().unwrap();
    db.insert(&a, "a").and_then(|()| db.insert(&c, "c")).unwrap();
    for _ in 0..2 {
        assert_eq!(db.get_many([&a, &b, &c]).unwrap(), [Some("a".into()), None, Some("c".into())]);
        db.flush().unwrap();
    }
    assert_eq!(db.metrics().false_positives, 1);
}

#[test]
fn hash_seed_is_random_unless_it_is_given_or_runs_must_repeat() {
    let is_repeatable = |options: Options| {
        let [first, second] = [(); 2].map(|()| {
            let db = options.open_in_memory().unwrap();
            insert_even_keys(&db, 100);
            db.flush().unwrap();
            db.table_filter(db.tables()[0].id).unwrap().unwrap().as_bytes().to_vec()
        });
        first == second
    };
    assert!(!is_repeatable(Options::new()));
    assert!(is_repeatable(Options::new().hash_seed(1)));
    assert!(is_repeatable(Options::new().background(Background::Inline)));
    assert!(is_repeatable(Options::new().background(Background::Manual)));
}

#[test]
fn false_positives_of_tables_with_the_same_keys_are_independent() {
    let options = Options::new().bits_per_key(3.0).background(Background::Manual);
    let db = options.durability(Durability::Buffered).open_in_memory().unwrap();
    for _ in 0..3 {
        insert_even_keys(&db, 10_000);
        db.flush().unwrap();
    }
    (0..10_000).for_each(|number| assert!(!db.contains_key(format_key(2 * number + 1)).unwrap()));
    let metrics = db.metrics();
    let expected_count = 10_000.0 * metrics.false_positive_rate().unwrap().powi(3);
    let ratio = metrics.gets_by_block_reads[3] as f64 / expected_count;
    assert!((0.7..1.3).contains(&ratio), "{ratio} times the expected {expected_count}");
}

#[test]
fn copy_of_a_table_filter_hashes_keys_as_its_table_does() {
    let db = open_with_default_hash();
    insert_even_keys(&db, 1000);
    db.flush().unwrap();
    let filter = db.table_filter(db.tables()[0].id).unwrap().unwrap();
    assert!((0..1000).all(|number| filter.may_contain(format_key(2 * number))));
    let parsed = Filter::from_bytes(filter.as_bytes()).unwrap();
    assert!((0..1000).all(|number| parsed.may_contain(format_key(2 * number))));
    assert!(BloomFilter::from_bytes(filter.as_bytes()).is_none());
    let absent_keys = || (0..999).map(|number| format_key(2 * number + 1));
    absent_keys().for_each(|key| assert!(!db.contains_key(key).unwrap()));
    let passed_count = absent_keys().filter(|key| filter.may_contain(key)).count();
    assert_eq!(passed_count as u64, db.metrics().false_positives);
}
