//! Draws the plot in `docs/filters.md`: `cargo run --release --example plot_rates > docs/plots/rates.svg`.

use skipstone::filter::{Filter, FilterKind, KeyHash};
use skipstone::lab::{Mark, Plot, Scale, Series};

const KEYS: u32 = 500_000;

fn curve(name: &str, rate: impl Fn(f64) -> skipstone::Result<f64>) -> skipstone::Result<Series> {
    let mark = |x| Ok(Mark { x, model: Some(rate(x)?), ..Mark::default() });
    let marks = (2..=24).map(f64::from).map(mark).collect::<skipstone::Result<_>>()?;
    Ok(Series { name: name.into(), marks })
}

fn main() -> skipstone::Result<()> {
    let hashes = Vec::from_iter((0..KEYS).map(|number| KeyHash::of(&number.to_le_bytes())));
    let mut series = Vec::new();
    for &kind in FilterKind::ALL {
        series.push(curve(kind.name(), |bits| {
            Ok(Filter::build(kind, bits, &hashes)?.predicted_rate())
        })?);
    }
    series.push(curve("the least possible", |bits| Ok(0.5_f64.powf(bits)))?);
    let (x, y) = (
        Scale::numbers("Filter size (bits per key)", false),
        Scale::numbers("False-positive rate", true),
    );
    print!("{}", Plot { x, y, series, labels: None });
    Ok(())
}
