//! A sweep's results, as one page that needs no other file.

use std::collections::BTreeSet;

use html_escape::encode_text;
use serde_json::Value;

use super::results::Results;
use super::words::count;

const STYLE: &str = "body { font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 76em; color: #111; background: #fff }
pre { background: #f3f3f3; padding: .7em; white-space: pre-wrap; overflow-wrap: anywhere }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(34em, 100%), 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption { color: #444 } svg { width: 100%; height: auto }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15em .45em; text-align: right; white-space: pre } th { border-bottom: 1px solid; vertical-align: bottom }
tr:nth-child(even) { background: #f3f3f3 }";

const CAPTIONS: [&str; 4] = [
    "Reads of a block that did not hold the key. The bars are 95% intervals.",
    "All the blocks that a get needed, from the cache or a file.",
    "The mean time of a get, with the cost of its reads if one was given. Times differ from run to run.",
    "What flushes, compactions, blob collections and refilters wrote, the load included.",
];

impl Results {
    /// `plots` are those of [`plots`](Self::plots), as SVG.
    pub(super) fn report(&self, plots: &[String; 4]) -> String {
        let tag = |name: &str, text: &str| format!("<{name}>{}</{name}>", encode_text(text));
        let table = |rows: Vec<Vec<String>>| {
            let row = |(index, cells): (usize, &Vec<String>)| {
                format!(
                    "<tr>{}</tr>\n",
                    String::from_iter(
                        cells.iter().map(|cell| tag(if index == 0 { "th" } else { "td" }, cell))
                    )
                )
            };
            format!(
                "<div class=table><table>\n{}</table></div>",
                String::from_iter(rows.iter().enumerate().map(row))
            )
        };
        let figures = plots.iter().zip(CAPTIONS).map(|(svg, caption)| {
            format!("<figure>{svg}{}</figure>\n", tag("figcaption", caption))
        });
        let remarks =
            self.notes.iter().cloned().chain(self.remarks()).map(|remark| tag("p", &remark));
        let seeds = BTreeSet::from_iter(self.outcomes.iter().map(|outcome| outcome.point.seed));
        let seeds = Vec::from_iter(seeds.iter().map(u64::to_string)).join(", ");
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content='width=device-width'>
<title>Skipstone sweep</title>\n<style>\n{STYLE}\n</style>\n<h1>Skipstone sweep</h1>\n{command}
<p>Skipstone {version}, seed {seeds}. The same version, command and seed give the same counts.</p>\n{remarks}
<div class=plots>\n{figures}</div>\n<h2>Results</h2>\n{results}
<h2>Gets, by the blocks that each read</h2>\n{histograms}\n<h2>Settings that all points share</h2>\n{settings}\n",
            command = if self.command.is_empty() { String::new() } else { tag("pre", &self.command) },
            version = env!("CARGO_PKG_VERSION"),
            remarks = String::from_iter(remarks),
            figures = String::from_iter(figures),
            results = table(self.table()),
            histograms = table(self.histograms()),
            settings = table(self.shared_settings()),
        )
    }

    fn histograms(&self) -> Vec<Vec<String>> {
        let max = self
            .outcomes
            .iter()
            .map(|outcome| outcome.metrics.gets_by_block_reads.len())
            .max()
            .unwrap_or(0);
        let header = self
            .axes
            .iter()
            .map(|axis| axis.replace('_', " "))
            .chain((0..max).map(|reads| reads.to_string()));
        let rows = self.outcomes.iter().map(|outcome| {
            let gets = (0..max)
                .map(|reads| count(*outcome.metrics.gets_by_block_reads.get(reads).unwrap_or(&0)));
            outcome.labels.iter().cloned().chain(gets).collect()
        });
        [header.collect()].into_iter().chain(rows).collect()
    }

    fn shared_settings(&self) -> Vec<Vec<String>> {
        let all = Vec::from_iter(
            self.outcomes.iter().map(|outcome| outcome.point.to_json(&outcome.settings)),
        );
        let first = all.first().and_then(Value::as_object).into_iter().flatten();
        let shared = first.filter(|&(name, value)| {
            !value.is_null() && all.iter().all(|other| other[name] == *value)
        });
        let rows = shared.map(|(name, value)| {
            vec![name.clone(), value.as_str().map_or(value.to_string(), String::from)]
        });
        [vec!["setting".into(), "value".into()]].into_iter().chain(rows).collect()
    }
}
