//! Publishing keyspaces that have options of their own.

use skipstone::remote::Keep;
use skipstone::{Compression, Db, FilterKind, KeyspaceOptions, Options};

use crate::{create_bucket, create_manual_options, format_key};

#[test]
fn a_purged_copy_and_a_reader_follow_the_keyspace_s_options() {
    let ((_bucket, url), db) = (create_bucket(), create_manual_options().open_in_memory().unwrap());
    let options = KeyspaceOptions::new()
        .compression(Compression::Lz4)
        .filter(FilterKind::Ribbon)
        .block_bytes(16 << 10);
    let [removed, pages] =
        ["removed", "pages"].map(|name| db.open_keyspace(name, options.clone()).unwrap());
    removed.insert("key", "value").unwrap();
    (0..1000).for_each(|number| pages.insert(format_key(number), "page".repeat(50)).unwrap());
    db.flush().and_then(|()| pages.remove(format_key(999))).unwrap();
    db.remove_keyspace("removed").unwrap();
    assert!(db.publish(&url, Keep::All).unwrap().uploaded_bytes < 50_000);
    assert!(!db.publish(&url, Keep::All).unwrap().is_new);

    let reader = Options::new().open_url(&url).unwrap();
    let find_table = |db: &Db| db.tables().into_iter().max_by_key(|table| table.keys).unwrap();
    let (copy, local) = (find_table(&reader), find_table(&db));
    assert_eq!(
        (copy.keys, copy.blocks, copy.filter),
        (999, local.blocks, Some(FilterKind::Ribbon))
    );
    assert_eq!(reader.keyspace("pages").unwrap().settings().compression, Compression::Lz4);
    assert_eq!(reader.keyspaces().len(), 2);
}
