//! One store and one workload.

use serde_json::{Value, json};

use super::requests::Action;
use super::sizing::FlushSchedule;
use super::trace::Trace;
use super::workload::Workload;
use crate::db::Options;
use crate::engine::settings::{Allocation, Durability, Settings};
use crate::error::{Error, Result, check_range};

const MAX_VALUE_BYTES: u64 = 16 << 20;

/// All that one measurement depends on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Point {
    /// The store's options. The store always uses real files, and [`Background::Inline`](crate::Background::Inline).
    /// Unless `memtable_bytes` is set, it is flushed at a fixed number of writes that gives a default
    /// tree at least four sorted runs.
    pub options: Options,
    /// The generated workload, which is used if `trace` is `None`.
    pub workload: Workload,
    /// A trace to replay instead of `workload`.
    pub trace: Option<Trace>,
    /// The size of each value, up to 16 MiB. LZ4 about halves them.
    pub value_bytes: u64,
    /// The same seed gives the same counts.
    pub seed: u64,
    /// `None` if the store flushes only when its memtable is full.
    pub(super) flush_schedule: Option<FlushSchedule>,
}

impl Default for Point {
    /// The default workload with values of 100 bytes, and buffered writes.
    fn default() -> Self {
        let options = Options::new().durability(Durability::Buffered);
        Self {
            options,
            workload: Workload::default(),
            trace: None,
            value_bytes: 100,
            seed: 1,
            flush_schedule: None,
        }
    }
}

impl Point {
    /// Changes the store's options.
    pub fn set(&mut self, modify: impl FnOnce(Options) -> Options) {
        self.options = modify(std::mem::take(&mut self.options));
    }

    pub(super) fn check(&self) -> Result<()> {
        self.options.settings()?;
        check_range("value_bytes", self.value_bytes, 0..=MAX_VALUE_BYTES)?;
        match &self.trace {
            Some(Trace { ops: 0, .. }) => {
                Err(Error::invalid("the trace", "empty", "one operation or more"))
            }
            Some(_) => Ok(()),
            None => self.workload.check(),
        }
    }

    pub(super) fn get_loaded_key_count(&self) -> u64 {
        if self.trace.is_some() { 0 } else { self.workload.keys }
    }

    pub(super) fn ops(&self) -> u64 {
        self.trace.as_ref().map_or(self.workload.ops, |trace| trace.ops)
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.trace.is_none() && self.workload.mix.is_read_only()
    }

    pub(super) fn for_each_request(
        &self,
        stream: u64,
        on_request: impl FnMut(Action, &[u8]) -> Result<()>,
    ) -> Result<()> {
        match &self.trace {
            Some(trace) => trace.for_each_request(on_request),
            None => self.workload.for_each_request(self.seed, stream, on_request),
        }
    }

    pub(super) fn get_unfiltered_options(&self) -> Options {
        let options =
            self.options.clone().bits_per_key(0.0).filter(Default::default()).hashes(None);
        let options = options.range_filter_bits_per_key(0.0);
        options.allocation(Allocation::Uniform).prefix_filter(None).filter_memory_bytes(None)
    }

    /// Points with equal identities load the same tree, apart from its filters.
    pub(super) fn get_tree_identity(&self) -> Result<impl PartialEq + use<>> {
        let Workload { keys, insert_order, zero_padding, keys_follow_seed, .. } = self.workload;
        let names = (keys, insert_order, zero_padding, keys_follow_seed.then_some(self.seed));
        Ok((
            self.get_unfiltered_options().settings()?,
            names,
            self.value_bytes,
            self.flush_schedule,
        ))
    }

    /// Describes the point, with the effective `settings` of its store.
    pub(super) fn to_json(&self, settings: &Settings) -> Value {
        let Self { workload, value_bytes, seed, options, .. } = self;
        let mut object = match &self.trace {
            Some(trace) => json!({ "workload": trace.name, "ops": trace.ops }),
            None => json!({
                "workload": workload.name,
                "keys": workload.keys,
                "ops": workload.ops,
                "absent": workload.absent,
                "absent_keys": workload.absent_keys.name(),
                "distribution": workload.distribution.name(),
                "insert_order": workload.insert_order.name(),
                "scan_length": workload.scan_lengths.end(),
            }),
        };
        for (name, share) in workload.mix.shares().into_iter().filter(|_| self.trace.is_none()) {
            object[name] = share.into();
        }
        (object["value_bytes"], object["seed"]) = (json!(value_bytes), json!(seed));
        for (name, value) in super::json::settings(settings).as_object().into_iter().flatten() {
            object[name] = value.clone();
        }
        (object["cache_bytes"], object["durability"]) =
            (json!(options.engine.get_cache_bytes()), json!(options.engine.durability.name()));
        object["memory_bytes"] = json!(options.engine.memory_bytes);
        object
    }
}
