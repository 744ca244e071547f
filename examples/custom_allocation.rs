//! Trying an idea for dividing filter memory, without a fork: `cargo run --release --example
//! custom_allocation`.
//!
//! The idea here is to take one bit per key from the last level, and share it out among the others.

use skipstone::{Allocation, Background, Durability, Options, TableSummary};

fn tax_the_last_level(tables: &[TableSummary]) -> Vec<f64> {
    let last = tables.last().map_or(0, |table| table.level);
    let keys = |is_last: bool| {
        let level = tables.iter().filter(|table| (table.level == last) == is_last);
        level.map(|table| table.keys as f64).sum::<f64>()
    };
    let bonus = (keys(true) / keys(false)).min(20.0);
    tables.iter().map(|table| if table.level == last { 9.0 } else { 10.0 + bonus }).collect()
}

fn main() -> skipstone::Result<()> {
    let key = |number: u64| number.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes();
    println!("allocation  bits per key  wasted reads per absent get");
    for allocation in
        [Allocation::Uniform, Allocation::custom(tax_the_last_level), Allocation::Monkey]
    {
        let options = Options::new().allocation(allocation.clone()).memtable_bytes(256 << 10);
        let db = options
            .durability(Durability::Buffered)
            .background(Background::Inline)
            .open_in_memory()?;
        (0..500_000).try_for_each(|number| db.insert(key(number), "some value"))?;
        db.flush()?;
        // Each table was planned for the tree of its day. This plans them all for today's.
        db.refilter()?;

        (500_000..1_500_000).try_for_each(|number| db.get(key(number)).map(drop))?;
        let metrics = db.metrics();
        let waste = metrics.false_positives as f64 / metrics.gets as f64;
        println!(
            "{allocation:<10}  {:>12.2}  {waste:>27.4}",
            metrics.bits_per_key().unwrap_or(0.0)
        );
    }
    Ok(())
}
