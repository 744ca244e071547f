//! The rows of `--large` and `--amplification`, in which the peers use blob files.
//!
//! Values are incompressible and writes are buffered. The read rows always follow both the fill and
//! the overwrite, so blob files hold garbage, and no figure depends on which rows are selected.

mod reads;
mod writes;

use anyhow::Result;

use crate::cells::Workload::*;
use crate::engines::{Engine, Shared};
use crate::trial::Trial;

pub fn run_rows<E: Engine>(trial: &Trial) -> Result<()> {
    let mut data = trial.data;
    data.distinct_noise = true;
    let trial = &Trial { data, ..*trial };
    let shared = Shared {
        separates_values: !trial.engine.is_inline(),
        blob_threshold_bytes: trial.blob_threshold_bytes,
        ..trial.create_settings()
    };

    if trial.wants(LargeFill..=ColdScan) {
        let directory = tempfile::tempdir_in(trial.directory)?;
        let db = E::open(directory.path(), shared)?;
        writes::measure_fill(trial, &db)?;
        if trial.wants(LargeOverwrite..=ColdScan) {
            writes::measure_overwrite(trial, &db)?;
        }
        drop(db);
        reads::measure_reads::<E>(trial, directory.path(), shared)?;
    }
    if trial.wants(FillAndOverwrite..=SpaceAmplification) {
        let directory = tempfile::tempdir_in(trial.directory)?;
        writes::measure_amplification::<E>(trial, directory.path(), shared)?;
    }
    writes::measure_disk_times(trial)
}
