//! Experiments on the real engine, which repeat exactly. This is what `skipstone sweep` and
//! `skipstone advise` call.
//!
//! A [`Point`] is one store and one workload. A [`Sweep`] varies one along any number of axes.
//!
//! ```
//! use skipstone::lab::{Point, Sweep};
//!
//! let mut point = Point::default();
//! (point.workload.keys, point.workload.ops) = (20_000, 20_000);
//! let sweep = Sweep::new(point).axis("bits_per_key", [2.0, 10.0], |point, &bits| {
//!     point.set(|options| options.bits_per_key(bits))
//! });
//! let results = sweep.plan()?.run(|_done| {})?;
//!
//! let [few, many] = &results.outcomes[..] else { unreachable!() };
//! assert!(few.metrics.false_positives > 10 * many.metrics.false_positives);
//! # let directory = tempfile::tempdir().unwrap();
//! results.save(&directory)?; // a table, plots and a report
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! [`advise`] evaluates filter settings on an existing store.

// Request sources: a generator, a YCSB workload file, or a trace.
mod requests;
mod trace;
mod workload;
mod ycsb;

// One point: its definition, its flush schedule, and its execution.
mod interval;
mod point;
mod run;
mod scratch;
mod sizing;

// Many points, and their results.
mod sweep;

mod figures;
pub mod json;
mod labels;
mod lookups;
mod plot;
mod report;
mod results;
mod scale;
pub mod words;

mod advice;
mod range_advice;

pub use advice::{Advice, Candidate, advise};
pub use lookups::Lookups;
pub use plot::{Mark, Plot, Series};
pub use point::Point;
pub use range_advice::{RangeAdvice, RangeCandidate, advise_range_filter};
pub use results::Results;
pub use run::{Latency, Outcome};
pub use scale::Scale;
pub use sweep::{Plan, Sweep};
pub use trace::{Operation, Trace, TraceWriter};
pub use workload::{AbsentKeys, Distribution, InsertOrder, Mix, Workload};
