//! The report of `--waste`: wasted reads from the same filter memory, and the speed of that setting.

use std::fmt::{Result, Write};

use crate::cells::Workload::*;
use crate::engines::Name;
use crate::report::Results;

const ENGINES: [Name; 3] = [Name::SkipstoneRibbon, Name::Rocksdb, Name::RocksdbRibbon];

/// A table's cell, which is empty if it was not measured.
fn cell(number: Option<f64>, decimals: usize) -> String {
    number.map_or(" |".into(), |number| format!(" {number:.decimals$} |"))
}

impl Results<'_> {
    pub fn waste(&self, out: &mut String) -> Result {
        let all = self.data();
        let median = |data, workload, engine| Some(self.cell(data, workload, engine)?.0);
        writeln!(
            out,
            "| data | levels | Ribbon and Monkey | bits | RocksDB Bloom | bits | RocksDB Ribbon | bits |"
        )?;
        writeln!(out, "| --- |{}", " ---: |".repeat(7))?;
        for &data in &all {
            let cells = ENGINES.map(|engine| {
                cell(median(data, Wasted, engine), 5) + &cell(median(data, FilterBits, engine), 2)
            });
            writeln!(
                out,
                "| {data} |{}{}",
                cell(median(data, Levels, ENGINES[0]), 0),
                cells.concat()
            )?;
        }
        let sum =
            |engine| all.iter().map(|&data| median(data, Wasted, engine)).sum::<Option<f64>>();
        let means =
            ENGINES.map(|engine| cell(sum(engine).map(|sum| sum / all.len() as f64), 5) + " |");
        let ratios = ENGINES
            .map(|engine| cell(sum(engine).zip(sum(ENGINES[0])).map(|(a, b)| a / b), 1) + " |");
        writeln!(out, "| mean | |{}\n| ratio | |{}", means.concat(), ratios.concat())?;

        writeln!(
            out,
            "\n| data | fill | absent get | present get |\n| --- | ---: | ---: | ---: |"
        )?;
        for &data in &all {
            let leads = [Fill, Absent, Present]
                .map(|workload| cell(self.lead(data, workload, ENGINES[0]), 2));
            writeln!(out, "| {data} |{}", leads.concat())?;
        }
        Ok(())
    }
}
