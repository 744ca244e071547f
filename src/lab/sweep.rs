//! Many points: the product of some axes, checked as a whole before any of it is run.

use std::fmt;
use std::path::Path;

use bytesize::ByteSize;

use super::point::Point;
use super::results::Results;
use super::run::{LoadedStore, Progress};
use super::words::{count, plural};
use crate::error::{Result, check_range};

const MAX_POINTS: u128 = 10_000;

type PointModifier = Box<dyn Fn(&mut Point)>;

/// An experiment: one [`Point`], and the ways in which it is varied.
#[must_use]
pub struct Sweep {
    base: Point,
    axes: Vec<(String, Vec<(String, PointModifier)>)>,
    is_rebuilt: bool,
}

/// A sweep that has been checked. Its `Display` states the size of the job.
#[must_use]
pub struct Plan {
    axes: Vec<String>,
    /// In the order of the product, each with its value on each axis.
    points: Vec<(Point, Vec<String>)>,
    trees: Vec<TreePlan>,
}

/// A tree to load, and the indexes of the points that run on it.
struct TreePlan {
    points: Vec<usize>,
    is_refiltered: bool,
}

impl Sweep {
    /// A sweep of just this point.
    pub fn new(base: Point) -> Self {
        Self { base, axes: Vec::new(), is_rebuilt: false }
    }

    /// Runs every point so far once for each of `values`, which `apply` gives to it. A plot takes
    /// an axis for a number if its `name` is that of a setting, such as `bits_per_key`.
    pub fn axis<T: fmt::Display + 'static>(
        mut self,
        name: &str,
        values: impl IntoIterator<Item = T>,
        apply: impl Fn(&mut Point, &T) + Clone + 'static,
    ) -> Self {
        let modify = |value: T| {
            let apply = apply.clone();
            (
                value.to_string(),
                Box::new(move |point: &mut Point| apply(point, &value)) as PointModifier,
            )
        };
        self.axes.push((name.into(), values.into_iter().map(modify).collect()));
        self
    }

    /// Whether every point loads its own tree. Otherwise points that only read share one where
    /// they can, and each gives a checkpoint of it its own filters.
    pub fn rebuild(self, is_rebuilt: bool) -> Self {
        Self { is_rebuilt, ..self }
    }

    /// Checks every point, and loads nothing.
    pub fn plan(self) -> Result<Plan> {
        let size = self
            .axes
            .iter()
            .fold(1, |size: u128, (_, values)| size.saturating_mul(values.len() as u128));
        check_range("the number of points", size, 1..=MAX_POINTS)?;
        let (mut axes, mut points) = (Vec::new(), vec![(self.base, Vec::new())]);
        for (name, values) in self.axes {
            let vary = |(point, labels): (Point, Vec<String>)| {
                values
                    .iter()
                    .map(move |(label, modify)| {
                        let (mut point, mut labels) = (point.clone(), labels.clone());
                        modify(&mut point);
                        labels.push(label.clone());
                        (point, labels)
                    })
                    .collect::<Vec<_>>()
            };
            points = points.into_iter().flat_map(vary).collect();
            // One value is a setting, and no axis.
            match values.len() {
                1 => points.iter_mut().for_each(|(_, labels)| _ = labels.pop()),
                _ => axes.push(name),
            }
        }
        points.iter().try_for_each(|(point, _)| point.check())?;

        let mut trees: Vec<(_, TreePlan)> = Vec::new();
        for (index, (point, _)) in points.iter().enumerate() {
            // This depends only on `point`, so that its counts don't depend on the other points.
            let is_refiltered = point.is_read_only() && !self.is_rebuilt;
            let shape = is_refiltered
                .then(|| point.clone().with_flush_schedule()?.get_tree_identity())
                .transpose()?;
            match trees.iter_mut().find(|(other, _)| is_refiltered && *other == shape) {
                Some((_, tree)) => tree.points.push(index),
                None => trees.push((shape, TreePlan { points: vec![index], is_refiltered })),
            }
        }
        Ok(Plan { axes, points, trees: trees.into_iter().map(|(_, tree)| tree).collect() })
    }
}

impl Plan {
    /// The keys to load and the operations to make.
    pub fn size(&self) -> u64 {
        self.keys() + self.ops()
    }

    fn keys(&self) -> u64 {
        self.trees.iter().map(|tree| self.points[tree.points[0]].0.get_loaded_key_count()).sum()
    }

    fn ops(&self) -> u64 {
        self.points.iter().map(|(point, _)| point.ops()).sum()
    }

    /// The names of the axes that have several values.
    pub fn axes(&self) -> &[String] {
        &self.axes
    }

    /// Runs one point after another, each in a private directory under [`std::env::temp_dir`].
    /// `progress` is called periodically with the completed part of [`size`](Self::size).
    pub fn run(self, progress: impl FnMut(u64)) -> Result<Results> {
        self.run_in(std::env::temp_dir(), progress)
    }

    /// As [`run`](Self::run), with the stores under `scratch_directory`, which must exist.
    pub fn run_in(
        self,
        scratch_directory: impl AsRef<Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<Results> {
        let scratch_directory = scratch_directory.as_ref();
        let (progress, mut outcomes) =
            (&mut Progress { done: 0, callback: &mut progress }, Vec::new());
        let prepare_point = |index: usize| self.points[index].0.clone().with_flush_schedule();
        for TreePlan { points, is_refiltered } in &self.trees {
            let first = prepare_point(points[0])?;
            if *is_refiltered {
                let tree = LoadedStore::new(
                    scratch_directory,
                    &first,
                    first.get_unfiltered_options(),
                    progress,
                )?;
                for &index in points {
                    outcomes.push((
                        index,
                        tree.run_refiltered(scratch_directory, prepare_point(index)?, progress)?,
                    ));
                }
            } else {
                let tree =
                    LoadedStore::new(scratch_directory, &first, first.options.clone(), progress)?;
                outcomes.push((points[0], tree.run(first, progress)?));
            }
        }
        outcomes.sort_by_key(|(index, _)| *index);
        for (index, outcome) in &mut outcomes {
            outcome.labels = self.points[*index].1.clone();
        }
        Ok(Results::new(self.axes, outcomes.into_iter().map(|(_, outcome)| outcome).collect()))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (points, trees) =
            (plural(self.points.len() as u64, "point"), plural(self.trees.len() as u64, "tree"));
        let largest = ByteSize(
            self.points.iter().map(|(point, _)| point.estimate_data_bytes()).max().unwrap_or(0),
        );
        let (keys, ops) = (count(self.keys()), count(self.ops()));
        write!(
            f,
            "{points} on {trees}: {keys} keys to load and {ops} operations. The largest tree has about {largest}"
        )
    }
}
