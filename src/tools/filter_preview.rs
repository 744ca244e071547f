//! The filters that other settings would give, for the lab's advice. The store is not changed.

use crate::db::{Db, Options};
use crate::engine::filter_budget::collect_filter_keys;
use crate::engine::format::{TableId, TableMetadata};
use crate::error::Result;
use crate::filter::{Filter, FilterSpec};

impl Db {
    /// The false positives that the formulas predict for `get_scored_checks`, if the store were opened
    /// with `options` and refiltered, and its lookup statistics lacked `get_withheld_checks`.
    pub(crate) fn predict_waste(
        &self,
        options: &Options,
        get_withheld_checks: impl Fn(TableId) -> f64,
        get_scored_checks: impl Fn(TableId) -> f64,
    ) -> Result<f64> {
        let (engine, version) = (&self.engine, self.engine.get_version()?);
        let (levels, settings) =
            (version.get_levels(), options.engine.overrides.apply_to(&engine.settings)?);
        let get_checks = |table: &TableMetadata| {
            (engine.filters.get_recent_checks(table) - get_withheld_checks(table.id)).max(0.0)
        };
        let specs = engine.filters.plan_filters_for_checks(levels, &settings, &get_checks)?;
        let predict = |(table, spec): (&TableMetadata, FilterSpec)| {
            get_scored_checks(table.id) * spec.predict_rate(table.properties.key_count)
        };
        Ok(levels.iter_tables().map(|table| &**table).zip(specs).map(predict).sum())
    }

    /// Builds in memory the filters that a refilter would, if the store were opened with each of
    /// `candidates`. `visit` is given one at a time, with the candidate's index and the table.
    pub(crate) fn preview_filters(
        &self,
        candidates: &[Options],
        mut visit: impl FnMut(usize, TableId, Option<&Filter>),
    ) -> Result<()> {
        let (engine, version) = (&self.engine, self.engine.get_version()?);
        let plan = |options: &Options| {
            engine.filters.plan_all_filters(
                version.get_levels(),
                &options.engine.overrides.apply_to(&engine.settings)?,
            )
        };
        let plans: Vec<_> = candidates.iter().map(plan).collect::<Result<_>>()?;
        for (index, (metadata, table)) in version.iter_tables().enumerate() {
            // The keys are read again only for another prefix rule.
            let mut collected = None;
            for (candidate, spec) in plans.iter().map(|plan| plan[index]).enumerate() {
                if spec.bits_per_key > 0.0
                    && collected.as_ref().is_none_or(|(rule, _)| *rule != spec.prefix)
                {
                    let keys = collect_filter_keys(
                        &table.table,
                        spec.prefix,
                        engine.scheduler.get_closed_flag(),
                    )?;
                    collected = Some((spec.prefix, keys));
                }
                visit(
                    candidate,
                    metadata.id,
                    collected.as_ref().and_then(|(_, keys)| keys.finish(spec)).as_ref(),
                );
            }
        }
        Ok(())
    }
}
