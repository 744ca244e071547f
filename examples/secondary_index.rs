//! Records in one keyspace, and an index of them in another: `cargo run --example secondary_index`.

use skipstone::{Db, Error, Keyspace, Result};

struct People {
    /// From a name to a city.
    records: Keyspace,
    /// Its keys are a city, a zero byte and a name.
    by_city: Keyspace,
}

fn index_key(city: &[u8], name: &str) -> Vec<u8> {
    [city, b"\0", name.as_bytes()].concat()
}

impl People {
    /// The old entry of the index depends on the old record, so this takes a transaction.
    fn set_city(&self, name: &str, city: &str) -> Result<()> {
        loop {
            let records = self.records.transaction();
            let by_city = records.keyspace(&self.by_city)?;
            if let Some(old_city) = records.get(name)? {
                by_city.remove(index_key(&old_city, name))?;
            }
            by_city.insert(index_key(city.as_bytes(), name), name)?;
            records.insert(name, city)?;
            match records.commit() {
                Err(Error::Conflict) => {}
                outcome => return outcome,
            }
        }
    }

    fn living_in(&self, city: &str) -> Result<Vec<String>> {
        let entries = self.by_city.prefix(index_key(city.as_bytes(), ""));
        entries.map(|entry| Ok(String::from_utf8_lossy(&entry?.1).into())).collect()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(&folder)?;
    let people =
        People { records: db.keyspace("people")?, by_city: db.keyspace("people by city")? };
    for (name, city) in [("ann", "Oslo"), ("bob", "Lima"), ("cy", "Oslo"), ("ann", "Lima")] {
        people.set_city(name, city)?;
    }
    assert_eq!(people.living_in("Oslo")?, ["cy"]);
    println!("in Lima: {:?}", people.living_in("Lima")?);
    Ok(())
}
