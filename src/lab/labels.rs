//! The labels of a plot's points, each positioned to minimize overlap.

use std::fmt::{self, Display, Formatter};

use html_escape::encode_text;

const IMAGE_WIDTH: f64 = 640.0;
const HEIGHT: f64 = 11.0;
const CHAR_WIDTH: f64 = 5.8;
const GAP: f64 = 5.0;

/// The position of every point, with its label, which may be empty.
#[derive(Default)]
pub struct Labels<'a>(pub Vec<(f64, f64, &'a str)>);

/// Left, top, right and bottom.
type Area = [f64; 4];

fn compute_overlap_area(a: &Area, b: &Area) -> f64 {
    (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0)
}

impl Display for Labels<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut occupied_areas = vec![[IMAGE_WIDTH, f64::MIN, f64::MAX, f64::MAX]];
        occupied_areas.extend(self.0.iter().map(|&(x, y, _)| [x - GAP, y - GAP, x + GAP, y + GAP]));
        for &(x, y, label) in self.0.iter().filter(|(.., label)| !label.is_empty()) {
            let width = CHAR_WIDTH * label.chars().count() as f64;
            let (right, left, middle) = (x + GAP, x - GAP - width, x - width / 2.0);
            let (above, below, level) = (y - GAP - HEIGHT, y + GAP, y - HEIGHT / 2.0);
            let corners = [
                (right, level),
                (middle, above),
                (middle, below),
                (left, level),
                (right, above),
                (right, below),
                (left, above),
                (left, below),
            ];
            let areas = corners.map(|(x, y)| [x, y, x + width, y + HEIGHT]);
            let measure_overlap = |area: &Area| {
                occupied_areas.iter().map(|other| compute_overlap_area(area, other)).sum::<f64>()
            };
            let area = areas.into_iter().fold(areas[0], |best, area| {
                if measure_overlap(&area) + 1.0 < measure_overlap(&best) { area } else { best }
            });
            occupied_areas.push(area);
            let (x, y, label) = (area[0].midpoint(area[2]), area[3] - 2.0, encode_text(label));
            writeln!(
                f,
                r#"<text x="{x:.1}" y="{y:.1}" font-size="11" text-anchor="middle">{label}</text>"#
            )?;
        }
        Ok(())
    }
}
