//! A plot's axis: its range and its ticks, fitted to the values.

/// One axis of a [`Plot`](super::Plot).
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Scale {
    /// Numbers from zero up, or on a log scale, which leaves out a zero.
    Numbers { title: String, is_log: bool },
    /// The positions 0, 1, 2 and so on, which stand for the `names`.
    Names { title: String, names: Vec<String> },
}

/// A scale that has been fitted to its values.
pub(super) struct FittedScale {
    pub(super) ticks: Vec<(f64, String)>,
    /// The logarithms, on a log scale.
    range: (f64, f64),
    is_log: bool,
}

fn tick(number: f64) -> (f64, String) {
    let plain =
        |number: f64| format!("{number:.9}").trim_end_matches('0').trim_end_matches('.').to_owned();
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter();
    let unit = units.filter(|_| number >= 1e4).find(|(size, _)| number >= *size);
    let label = match unit {
        Some((size, unit)) => plain(number / size) + unit,
        None if number > 0.0 && number < 1e-5 => format!("{number:.0e}"),
        None => plain(number),
    };
    (number, label)
}

impl Scale {
    /// A scale of numbers, whose `title` should give the unit.
    pub fn numbers(title: &str, is_log: bool) -> Self {
        Self::Numbers { title: title.into(), is_log }
    }

    pub(super) fn title(&self) -> &str {
        let (Self::Numbers { title, .. } | Self::Names { title, .. }) = self;
        title
    }

    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> FittedScale {
        let positive = values.filter(|value| value.is_finite() && *value > 0.0);
        let (min, max) = positive
            .fold((f64::MAX, 0.0_f64), |(min, max), value| (min.min(value), max.max(value)));
        match self {
            Self::Names { names, .. } => {
                let ticks = names
                    .iter()
                    .zip(0..)
                    .map(|(name, index)| (f64::from(index), name.clone()))
                    .collect();
                FittedScale { ticks, range: (-0.5, names.len().max(1) as f64 - 0.5), is_log: false }
            }
            Self::Numbers { is_log: true, .. } if max > 0.0 => {
                let (low, high) = (min.log10(), max.log10());
                let margin = (0.04 * (high - low)).max((0.7 - (high - low)) / 2.0).max(0.02);
                let range = (low - margin, high + margin);
                let multiples = match high - low {
                    ..1.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0][..],
                    ..2.5 => &[1.0, 2.0, 5.0],
                    _ => &[1.0],
                };
                let powers = (range.0.floor() as i32..=range.1.ceil() as i32)
                    .step_by(1 + (high - low) as usize / 12);
                let ticks = powers.flat_map(|power| {
                    multiples.iter().map(move |multiple| multiple * 10_f64.powi(power))
                });
                let ticks = ticks
                    .filter(|tick| (range.0..=range.1).contains(&tick.log10()))
                    .map(tick)
                    .collect();
                FittedScale { ticks, range, is_log: true }
            }
            Self::Numbers { .. } => {
                let max = if max > 0.0 { max } else { 1.0 };
                let power = 10_f64.powf((max / 8.0).log10().floor());
                let step = [1.0, 2.0, 5.0]
                    .map(|multiple| multiple * power)
                    .into_iter()
                    .find(|step| max / step <= 9.0);
                let (step, end) = (step.unwrap_or(10.0 * power), 1.04 * max);
                let ticks = (0..)
                    .map(|index| f64::from(index) * step)
                    .take_while(|&tick| tick <= end)
                    .map(tick)
                    .collect();
                FittedScale { ticks, range: (-0.03 * max, end), is_log: false }
            }
        }
    }
}

impl FittedScale {
    pub(super) fn is_drawable(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || !self.is_log)
    }

    /// From 0 at the scale's start to 1 at its end, where values outside it stop.
    pub(super) fn normalize(&self, value: f64) -> f64 {
        let value = if self.is_log { value.max(f64::MIN_POSITIVE).log10() } else { value };
        ((value - self.range.0) / (self.range.1 - self.range.0)).clamp(0.0, 1.0)
    }
}
