//! Write, read, scan, close and open again: `cargo run --example quick_start`.

use skipstone::{Batch, Db};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(&folder)?;

    // A write that has returned survives power loss. A batch waits for the disk only once.
    db.insert("fruit/apple", "red")?;
    let mut batch = Batch::new();
    batch.insert("fruit/lemon", "yellow");
    batch.insert("vegetable/leek", "green");
    db.write(batch)?;
    db.close()?;

    let db = Db::open(&folder)?;
    assert_eq!(db.get("fruit/apple")?, Some("red".into()));
    for entry in db.prefix("fruit/") {
        let (key, value) = entry?;
        println!("{} is {}", str::from_utf8(&key)?, str::from_utf8(&value)?);
    }

    assert_eq!(db.get("fruit/mango")?, None);
    println!("{} block read avoided by a filter", db.metrics().reads_avoided);
    Ok(())
}
