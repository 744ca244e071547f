//! A plot as SVG, with a model as a line and measurements as points.

use std::fmt::{self, Display, Formatter};

use html_escape::encode_text;

use super::labels::Labels;
use super::scale::{FittedScale, Scale};

/// The palette of Okabe and Ito, which the colour-blind can tell apart, less its faint yellow.
const COLOURS: [&str; 7] =
    ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
/// Series also differ in shape and dash, for print without colour.
const SHAPES: [&str; 5] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.5 8h-9z",
    "m0-5l5 5-5 5-5-5z",
    "m0 5l4.5-8h-9z",
];
const DASHES: [&str; 4] = ["none", "7 3", "2 3", "7 3 2 3"];
/// The edges of the area that holds the marks, in pixels.
const LEFT: f64 = 80.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 330.0;

/// Its `Display` is an SVG image.
#[derive(Clone, Debug)]
pub struct Plot {
    /// The horizontal axis.
    pub x: Scale,
    /// The vertical axis.
    pub y: Scale,
    /// Each series has its own colour, shape and dash.
    pub series: Vec<Series>,
    /// The name of the quantity in the marks' labels, if they have any.
    pub labels: Option<String>,
}

/// Marks that belong together.
#[derive(Clone, Debug)]
pub struct Series {
    /// The name in the legend.
    pub name: String,
    /// The data points, in any order.
    pub marks: Vec<Mark>,
}

/// The data at one position on the x axis.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    /// The position on the x axis.
    pub x: f64,
    /// The measured value, drawn as a point.
    pub measured: Option<f64>,
    /// The lower and upper confidence bounds, drawn as an error bar.
    pub interval: Option<(f64, f64)>,
    /// The predicted value, drawn as a line. Several at one `x` are averaged.
    pub model: Option<f64>,
    /// The text beside the point.
    pub label: String,
}

impl Plot {
    fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.series.iter().flat_map(|series| &series.marks)
    }

    /// The attributes of a series' line, and a function that draws one of its points.
    fn get_series_style(index: usize) -> (String, impl Fn(f64, f64) -> String) {
        let (colour, shape) = (COLOURS[index % COLOURS.len()], SHAPES[index % SHAPES.len()]);
        let line = format!(
            r#"fill="none" stroke="{colour}" stroke-width="1.6" stroke-dasharray="{}""#,
            DASHES[index % DASHES.len()]
        );
        (line, move |x, y| format!(r#"<path d="M{x:.1} {y:.1}{shape}" fill="{colour}"/>"#))
    }

    fn draw_frame(&self, f: &mut Formatter, xs: &FittedScale, ys: &FittedScale) -> fmt::Result {
        for (value, label) in &xs.ticks {
            let (x, label) = (LEFT + xs.normalize(*value) * (RIGHT - LEFT), encode_text(label));
            writeln!(
                f,
                r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#e2e2e2"/><text x="{x:.1}" y="{BOTTOM}" dy="19" text-anchor="middle">{label}</text>"##
            )?;
        }
        for (value, label) in &ys.ticks {
            let (y, label) = (BOTTOM - ys.normalize(*value) * (BOTTOM - TOP), encode_text(label));
            writeln!(
                f,
                r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#e2e2e2"/><text x="{LEFT}" y="{y:.1}" dx="-7" dy="5" text-anchor="end">{label}</text>"##
            )?;
        }
        let (x, y) = (LEFT.midpoint(RIGHT), TOP.midpoint(BOTTOM));
        let [x_title, y_title] = [&self.x, &self.y].map(|scale| encode_text(scale.title()));
        writeln!(f, r#"<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="black"/>"#)?;
        writeln!(f, r#"<text x="{x}" y="{BOTTOM}" dy="41" text-anchor="middle">{x_title}</text>"#)?;
        writeln!(
            f,
            r#"<text transform="translate(16 {y}) rotate(-90)" text-anchor="middle">{y_title}</text>"#
        )
    }

    fn draw_series<'a>(
        &'a self,
        f: &mut Formatter,
        index: usize,
        xs: &FittedScale,
        ys: &FittedScale,
        labels: &mut Labels<'a>,
    ) -> fmt::Result {
        let has_names = matches!(self.x, Scale::Names { .. });
        // Series stand side by side at a name, so that none hides another.
        let shift = if has_names {
            0.5 * ((index as f64 + 0.5) / self.series.len() as f64 - 0.5)
        } else {
            0.0
        };
        let (x, y) = (
            |x: f64| LEFT + xs.normalize(x + shift) * (RIGHT - LEFT),
            |y: f64| BOTTOM - ys.normalize(y) * (BOTTOM - TOP),
        );
        let (mut marks, (line, point)) =
            (Vec::from_iter(&self.series[index].marks), Self::get_series_style(index));
        marks.sort_by(|a, b| a.x.total_cmp(&b.x));

        let mean = |same: &[&Mark]| {
            Some(same.iter().map(|mark| mark.model).sum::<Option<f64>>()? / same.len() as f64)
        };
        let model = marks.chunk_by(|a, b| a.x == b.x).filter_map(|same| {
            Some((x(same[0].x), y(mean(same).filter(|&mean| ys.is_drawable(mean))?)))
        });
        let model = Vec::from_iter(model);
        let step = |(index, (x, y)): (usize, &(f64, f64))| match index {
            _ if has_names || model.len() == 1 => format!("M{:.1} {y:.1}h24", x - 12.0),
            0 => format!("M{x:.1} {y:.1}"),
            _ => format!("L{x:.1} {y:.1}"),
        };
        writeln!(
            f,
            r#"<path d="{}" {line}/>"#,
            String::from_iter(model.iter().enumerate().map(step))
        )?;
        for mark in &marks {
            let (x, colour) = (x(mark.x), COLOURS[index % COLOURS.len()]);
            if let Some((low, high)) = mark.interval.filter(|&(_, high)| ys.is_drawable(high)) {
                writeln!(
                    f,
                    r#"<path d="M{:.1} {:.1}h8m-4 0V{:.1}m-4 0h8" fill="none" stroke="{colour}"/>"#,
                    x - 4.0,
                    y(high),
                    y(low)
                )?;
            }
            if let Some(y) = mark.measured.filter(|&value| ys.is_drawable(value)).map(y) {
                writeln!(f, "{}", point(x, y))?;
                labels.0.push((x, y, &mark.label));
            }
        }
        Ok(())
    }

    /// Returns the legend's SVG and the image's height.
    fn render_legend(&self) -> (String, f64) {
        let (mut legend, mut x, mut y) = (String::new(), LEFT, BOTTOM + 68.0);
        for (index, Series { name, marks }) in
            self.series.iter().enumerate().filter(|(_, series)| !series.name.is_empty())
        {
            let (width, (line, point)) =
                (54.0 + 7.5 * name.chars().count() as f64, Self::get_series_style(index));
            if x > LEFT && x + width > RIGHT + 20.0 {
                (x, y) = (LEFT, y + 21.0);
            }
            legend.extend(
                marks
                    .iter()
                    .any(|mark| mark.model.is_some())
                    .then(|| format!(r#"<path d="M{x} {y}h30" {line}/>"#)),
            );
            legend.extend(
                marks.iter().any(|mark| mark.measured.is_some()).then(|| point(x + 15.0, y)),
            );
            legend += &format!(
                "<text x=\"{x}\" y=\"{y}\" dx=\"36\" dy=\"5\">{}</text>\n",
                encode_text(name)
            );
            x += width;
        }
        y -= if legend.is_empty() { 21.0 } else { 0.0 };
        let has_both = self.marks().any(|mark| mark.model.is_some() && mark.measured.is_some());
        let mut note = String::from(if has_both {
            "Lines are the model, and points are measured. "
        } else {
            ""
        });
        note.extend(
            self.labels.as_ref().map(|labels| format!("Labels give the {}.", encode_text(labels))),
        );
        if !note.is_empty() {
            y += 21.0;
            legend += &format!(r##"<text x="{LEFT}" y="{y}" dy="5" fill="#444">{note}</text>"##);
        }
        (legend, y + 14.0)
    }
}

impl Display for Plot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let values = self
            .marks()
            .flat_map(|mark| [mark.measured, mark.model, mark.interval.map(|(_, high)| high)]);
        let (xs, ys) = (self.x.fit(self.marks().map(|mark| mark.x)), self.y.fit(values.flatten()));
        let (legend, height) = self.render_legend();
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" viewBox="0 0 640 {height}" font-family="Helvetica, Arial, sans-serif" font-size="14" role="img">"#
        )?;
        let [x_title, y_title] = [&self.x, &self.y].map(|scale| encode_text(scale.title()));
        writeln!(
            f,
            r#"<title>{y_title} against {x_title}</title><rect width="100%" height="100%" fill="white"/>"#
        )?;
        self.draw_frame(f, &xs, &ys)?;
        let mut labels = Labels::default();
        (0..self.series.len())
            .try_for_each(|index| self.draw_series(f, index, &xs, &ys, &mut labels))?;
        writeln!(f, "{labels}{legend}</svg>")
    }
}
