//! Medians, spreads and ratios, as Markdown tables and as a chart.

use std::collections::BTreeSet;
use std::fmt::{Result, Write};

use crate::cells::{Sample, Workload};
use crate::data::Data;
use crate::engines::Name;

pub struct Results<'a>(pub &'a [Sample]);

fn format_median(workload: Workload, median: f64) -> String {
    let decimal_count = match workload.is_of_amplification() || workload.is_self_relative() {
        true => 2,
        false => usize::from(median < 100.0 && median.fract() != 0.0),
    };
    format!("{median:.decimal_count$}")
}

impl Results<'_> {
    /// Each data set, in the order in which they ran.
    pub fn data(&self) -> Vec<Data> {
        let mut seen = BTreeSet::new();
        self.0.iter().map(|sample| sample.data).filter(|&data| seen.insert(data)).collect()
    }

    fn distinct<T: Ord>(&self, part: impl Fn(&Sample) -> T) -> BTreeSet<T> {
        self.0.iter().map(part).collect()
    }

    /// The median, and half the range as a share of it.
    pub fn cell(&self, data: Data, workload: Workload, engine: Name) -> Option<(f64, f64)> {
        let samples =
            self.0.iter().filter(|s| (s.data, s.workload, s.engine) == (data, workload, engine));
        let mut values: Vec<_> = samples.map(|sample| sample.value).collect();
        values.sort_by(f64::total_cmp);
        let (least, most) = (values.first()?, values.last()?);
        let median = values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]);
        Some((median, (most - least) / 2.0 / median))
    }

    /// The best median of RocksDB and fjall, in any configuration, over that of `engine`.
    pub fn lead(&self, data: Data, workload: Workload, engine: Name) -> Option<f64> {
        let median = |engine| Some(self.cell(data, workload, engine)?.0);
        let peers = [
            Name::Rocksdb,
            Name::Fjall,
            Name::RocksdbInline,
            Name::FjallInline,
            Name::RocksdbRowCache,
        ];
        let best = peers.into_iter().filter_map(median).reduce(f64::min)?;
        Some(best / median(engine)?)
    }

    /// Skipstone's lead, and whether that meets the target.
    fn ratio(&self, data: Data, workload: Workload) -> Option<(f64, bool)> {
        let ratio = match workload.is_self_relative() {
            true => self.cell(data, workload, Name::Skipstone)?.0,
            false => self.lead(data, workload, Name::Skipstone)?,
        };
        Some((ratio, ratio >= workload.describe().1?))
    }

    fn ratio_text(&self, data: Data, workload: Workload) -> String {
        self.ratio(data, workload).map_or(String::new(), |(ratio, is_met)| match is_met {
            true => format!("{ratio:.2}"),
            false => format!("**{ratio:.2}**"),
        })
    }

    /// Every ratio in one table. Those under their target are bold.
    pub fn ratios(&self, out: &mut String) -> Result {
        let data = self.data();
        let header: String = data.iter().map(|data| format!(" {data} |")).collect();
        writeln!(
            out,
            "| workload | target |{header}\n| --- |{}",
            " ---: |".repeat(data.len() + 1)
        )?;
        for workload in self.distinct(|sample| sample.workload) {
            if let (label, Some(target)) = workload.describe() {
                write!(out, "| {} | {target} |", without_unit(label))?;
                data.iter()
                    .try_for_each(|&data| write!(out, " {} |", self.ratio_text(data, workload)))?;
                writeln!(out)?;
            }
        }
        Ok(())
    }

    /// A table of medians and spreads for each data set.
    pub fn medians(&self, out: &mut String) -> Result {
        let engines = self.distinct(|sample| sample.engine);
        let header: String = engines.iter().map(|engine| format!(" {engine:?} |")).collect();
        for data in self.data() {
            writeln!(out, "\n### {data}\n\n| workload |{header} ratio |")?;
            writeln!(out, "| --- |{}", " ---: |".repeat(engines.len() + 1))?;
            for workload in self.distinct(|sample| sample.workload) {
                write!(out, "| {} |", workload.describe().0)?;
                for &engine in &engines {
                    match self.cell(data, workload, engine) {
                        Some((median, 0.0)) => {
                            write!(out, " {} |", format_median(workload, median))
                        }
                        Some((median, spread)) => {
                            write!(
                                out,
                                " {} ±{:.0}% |",
                                format_median(workload, median),
                                spread * 100.0
                            )
                        }
                        None => write!(out, " |"),
                    }?;
                }
                writeln!(out, " {} |", self.ratio_text(data, workload))?;
            }
        }
        Ok(())
    }

    /// An SVG of the ratios: a row for each workload, and a dot for each data set.
    pub fn chart(&self, out: &mut String) -> Result {
        const ROW: usize = 22;
        let x = |ratio: f64| 430.0 + 100.0 * ratio.clamp(0.2, 18.0).log2();
        let rows: Vec<_> = self
            .distinct(|sample| sample.workload)
            .into_iter()
            .filter(|w| w.describe().1.is_some() && !w.is_self_relative())
            .collect();
        let bottom = 50 + ROW * rows.len();
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {}" font-family="sans-serif" font-size="13">"#,
            bottom + 50
        )?;
        writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(
            out,
            r##"<text x="230" y="24">One dot for each data set: <tspan fill="#0072B2">● meets the target</tspan>, <tspan fill="#D55E00">○ falls short</tspan>. The black bar is the target.</text>"##
        )?;
        for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
            let (x, colour) = (x(ratio), if ratio == 1.0 { "#777" } else { "#ddd" });
            writeln!(
                out,
                r#"<path d="M{x} 40V{bottom}" stroke="{colour}"/><text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#,
                bottom + 16
            )?;
        }
        writeln!(
            out,
            r#"<text x="530" y="{}" text-anchor="middle">The better of RocksDB and fjall, over Skipstone (log scale; right is better)</text>"#,
            bottom + 38
        )?;
        for (row, &workload) in rows.iter().enumerate() {
            let (y, (label, target)) = (54 + ROW * row, workload.describe());
            writeln!(
                out,
                r#"<text x="215" y="{}" text-anchor="end">{}</text>"#,
                y + 4,
                without_unit(label)
            )?;
            for (ratio, is_met) in
                self.data().into_iter().filter_map(|data| self.ratio(data, workload))
            {
                let paint = if is_met {
                    r##"fill="#0072B2" opacity=".6""##
                } else {
                    r##"fill="none" stroke="#D55E00" stroke-width="2""##
                };
                writeln!(out, r#"<circle cx="{:.1}" cy="{y}" r="4.5" {paint}/>"#, x(ratio))?;
            }
            writeln!(
                out,
                r#"<path d="M{:.1} {}v18" stroke="black" stroke-width="2"/>"#,
                x(target.unwrap_or(1.0)),
                y - 9
            )?;
        }
        writeln!(out, "</svg>")
    }
}

fn without_unit(label: &str) -> &str {
    label.split(" (").next().unwrap_or(label)
}
