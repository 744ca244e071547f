//! A sweep's results, as four plots.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::plot::{Mark, Plot, Series};
use super::results::Results;
use super::scale::Scale;

type Row = Map<String, Value>;

/// Converts a column name to an axis title.
fn format_axis_title(name: &str) -> String {
    match name {
        "bits_per_key" => "Filter size (bits per key)".into(),
        "keys" => "Keys loaded".into(),
        "absent" => "Absent keys (fraction of lookups)".into(),
        "runs" => "Sorted runs".into(),
        "write_amplification" => "Write amplification (bytes per byte)".into(),
        "space_amplification" => "Space amplification (bytes per byte)".into(),
        _ => {
            let (first, rest) = name.split_at(name.chars().next().map_or(0, char::len_utf8));
            first.to_uppercase() + &rest.replace("_bytes", " size (bytes)").replace('_', " ")
        }
    }
}

impl Results {
    /// Wasted reads, block reads, the time of a get, and write amplification.
    pub fn plots(&self) -> [Plot; 4] {
        let rows = self.rows();
        let plot = |title: &str, is_log, measured: &str, model: &str| {
            let mark = |row: &Row, x| {
                let figure = |name: &str| row.get(name).and_then(Value::as_f64);
                let interval =
                    figure(&format!("{measured}_low")).zip(figure(&format!("{measured}_high")));
                Mark {
                    x,
                    measured: figure(measured),
                    interval,
                    model: figure(model),
                    ..Mark::default()
                }
            };
            self.plot(&rows, Scale::numbers(title, is_log), mark)
        };
        let time = match self.read_cost {
            Some(_) => plot("Modelled time (ns per get)", true, "modelled_get_ns", ""),
            None => plot("Time (ns per get)", false, "mean_get_ns", ""),
        };
        [
            plot(
                "Wasted reads (blocks per get)",
                true,
                "wasted_reads_per_get",
                "predicted_wasted_reads_per_get",
            ),
            plot(
                "Block reads (blocks per get)",
                false,
                "block_reads_per_get",
                "predicted_block_reads_per_get",
            ),
            time,
            plot(&format_axis_title("write_amplification"), false, "write_amplification", ""),
        ]
    }

    /// A series for each combination of the axes but two: the one that it runs along, and the seed.
    fn plot(&self, rows: &[Row], y: Scale, mark: impl Fn(&Row, f64) -> Mark) -> Plot {
        let numbers =
            |name: &str| rows.iter().map(|row| row.get(name)?.as_f64()).collect::<Option<Vec<_>>>();
        let labels = |axis: usize| self.outcomes.iter().map(move |outcome| &outcome.labels[axis]);
        let rank_axis = |&axis: &usize| {
            let name = &self.axes[axis];
            let is_chosen = Some(name) == self.plot_against.as_ref();
            (
                is_chosen,
                name != "seed",
                numbers(name).is_some(),
                BTreeSet::from_iter(labels(axis)).len(),
            )
        };
        let x_axis = (0..self.axes.len()).rev().max_by_key(rank_axis);
        let name = self
            .plot_against
            .as_deref()
            .or(x_axis.map(|axis| &*self.axes[axis]))
            .unwrap_or("bits_per_key");

        let (scale, xs) = match (numbers(name), x_axis) {
            (Some(xs), _) => {
                let (min, max) =
                    xs.iter().fold((f64::MAX, 0.0_f64), |(min, max), &x| (min.min(x), max.max(x)));
                (Scale::numbers(&format_axis_title(name), min > 0.0 && max > 30.0 * min), xs)
            }
            (None, x_axis) => {
                let mut names = Vec::new();
                let mut xs = Vec::from_iter(
                    x_axis
                        .into_iter()
                        .flat_map(labels)
                        .map(|label| find_or_insert_name(&mut names, label) as f64),
                );
                xs.resize(rows.len(), 0.0);
                (Scale::Names { title: format_axis_title(name), names }, xs)
            }
        };
        // Where x is a result, labels show the sweep axis that produced it.
        let labelled = x_axis.filter(|&axis| self.axes[axis] != name);
        let (mut names, mut series) = (Vec::new(), Vec::<Series>::new());
        for ((outcome, row), x) in self.outcomes.iter().zip(rows).zip(xs) {
            let parts = self.axes.iter().zip(&outcome.labels).enumerate();
            let parts = parts
                .filter(|&(axis, (name, _))| Some(axis) != x_axis && name != "seed")
                .map(|(_, (name, label))| {
                    let is_word = label.starts_with(char::is_alphabetic)
                        && !["none", "best"].contains(&&**label);
                    if is_word {
                        label.clone()
                    } else {
                        format!("{} {label}", name.replace('_', " "))
                    }
                });
            let name = Vec::from_iter(parts).join(", ");
            let index = find_or_insert_name(&mut names, &name);
            if index == series.len() {
                series.push(Series { name, marks: Vec::new() });
            }
            let label = labelled.map(|axis| outcome.labels[axis].clone()).unwrap_or_default();
            series[index].marks.push(Mark { label, ..mark(row, x) });
        }
        Plot { x: scale, y, series, labels: labelled.map(|axis| self.axes[axis].replace('_', " ")) }
    }
}

/// Returns the index of `name` in `names`, and appends it if it is new.
fn find_or_insert_name(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}
