//! Turns a caller's mutation into the one that is stored, by its keyspace's settings.
//!
//! | the caller's value | is stored as |
//! | --- | --- |
//! | `Expiring`, with a time to live | `Expiring`, with the time at which that ends |
//! | `Put`, in a keyspace with a time to live | the same |
//! | `Merge`, with one bare operand | `Merge`, with the operand and its operator |
//! | a large value, in a keyspace with compression | `Compressed` |
//!
//! That precedes the writer lock, so writers do it in parallel.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use crate::engine::components::Engine;
use crate::engine::format::{
    BatchEncoder, EncodedBatch, Entry, KeyspaceId, Mutation, OwnedValue, RangeTombstone, ReadPoint,
    Sequence, Timestamp, Value, compress_blob, decompress_blob, encode_operand,
};
use crate::engine::merge::{Operands, parse_i64};
use crate::engine::metrics::TableEvent;
use crate::engine::read::{Found, LookupValue, Observer, get};
use crate::engine::settings::{MergeOperator, Settings, SettingsMap};
use crate::engine::table::{FilteredTable, TableContext};
use crate::engine::version::SuperVersion;
use crate::error::{Error, Result};

/// Like [`Preparer::prepare_value`], for a single write.
#[inline]
pub fn prepare_single_value(
    engine: &Engine,
    id: KeyspaceId,
    mutation: Mutation,
) -> Result<Option<OwnedValue>> {
    match mutation.value {
        Value::Put(value) if engine.keyspace_settings.is_plain_value(value) => Ok(None),
        _ => Preparer::new(engine).prepare_value(id, mutation),
    }
}

pub struct Preparer<'a> {
    context: &'a TableContext,
    pub settings: arc_swap::Guard<Arc<SettingsMap>>,
}

impl<'a> Preparer<'a> {
    #[inline]
    pub fn new(engine: &'a Engine) -> Self {
        Self { context: &engine.context, settings: engine.keyspace_settings.load() }
    }

    /// Returns the value to store, unless that is the mutation's own.
    #[inline]
    pub fn prepare_value(&self, id: KeyspaceId, mutation: Mutation) -> Result<Option<OwnedValue>> {
        let resolved = self.resolve_value(id, mutation)?;
        let value = mutation.with_value(&resolved).value;
        Ok(compress_value(self.settings.get_settings(id.number), value).or(resolved))
    }

    /// Like [`prepare_value`](Self::prepare_value), without the compression.
    #[inline]
    pub fn resolve_value(
        &self,
        id: KeyspaceId,
        Mutation { key, value }: Mutation,
    ) -> Result<Option<OwnedValue>> {
        let settings = self.settings.get_settings(id.number);
        match value.split_expiry() {
            (None, Value::Put(_)) if settings.ttl.is_none() => Ok(None),
            (ttl, content @ Value::Put(_)) => {
                let ttl = ttl.or(settings.ttl.map(Timestamp::from_duration));
                Ok(Some(OwnedValue::with_expiry(
                    content,
                    ttl.map(|ttl| self.compute_expiry(id, ttl)),
                )))
            }
            (_, Value::Merge(operand)) => self.resolve_operand(id, key, operand).map(Some),
            _ => Ok(None),
        }
    }

    fn compute_expiry(&self, id: KeyspaceId, Timestamp(ttl): Timestamp) -> Timestamp {
        self.context.clock.mark_expiring(id);
        Timestamp(self.context.clock.read_time().0.saturating_add(ttl))
    }

    fn resolve_operand(&self, id: KeyspaceId, key: &[u8], operand: &[u8]) -> Result<OwnedValue> {
        let settings = self.settings.get_settings(id.number);
        let describe = |reason| Error::Merge { key: Bytes::copy_from_slice(key), reason };
        let operator = settings
            .merge_operator
            .as_ref()
            .ok_or_else(|| describe("its keyspace has no `merge_operator`".into()))?;
        if *operator == MergeOperator::AddI64 {
            parse_i64(operand).map_err(describe)?;
        }
        if settings.ttl.is_some() {
            self.context.clock.mark_expiring(id);
        }
        let mut operands = Vec::with_capacity(operand.len() + 2);
        encode_operand(operator.get_id(), operand, &mut operands);
        Ok(OwnedValue::from_operands(operands))
    }

    /// An operand cannot tell whether the value below it had expired when it was written. So in a
    /// keyspace where values expire, this looks each merged key up. An operand on a live value gets
    /// that value's expiry, and any other is applied at once. So is an addition to an expiring value,
    /// whose result is no longer than the operand. The caller holds the writer lock. `None` if
    /// `batch` has no operand in such a keyspace.
    pub fn apply_expiring_merges(
        &self,
        super_version: &SuperVersion,
        batch: EncodedBatch,
    ) -> Result<Option<BatchEncoder>> {
        let is_affected = |mutation: &Mutation| {
            matches!(mutation.value, Value::Merge(_))
                && self.context.clock.may_expire(KeyspaceId::split(mutation.key).0)
        };
        // The value that each affected key has so far in the batch, if it has been written.
        let mut values = BTreeMap::from_iter(
            batch.iter().filter(is_affected).map(|mutation| (mutation.key, None::<OwnedValue>)),
        );
        if values.is_empty() {
            return Ok(None);
        }
        let (mut encoder, now) = (BatchEncoder::default(), self.context.clock.read_time());
        for mutation @ Mutation { key, value } in batch.iter() {
            match (value, values.get_mut(key)) {
                (Value::RangeTombstone(end), _) => {
                    let Some(tombstone) = RangeTombstone::new(Sequence::ZERO, key, end) else {
                        continue;
                    };
                    let bounds = (Bound::Included(key), Bound::Excluded(&tombstone.end[..]));
                    values.range_mut::<[u8], _>(bounds).for_each(|(_, current)| {
                        *current = Some(OwnedValue::new(Value::Tombstone))
                    });
                }
                (Value::Merge(_), Some(None))
                    if let LastEntry { found: Some(Found::Value | Found::Operand), expiry } =
                        find_newest_entry(super_version, key, now)?
                        && (expiry.is_none() || value.extends_older_value()) =>
                {
                    let operands = OwnedValue::with_expiry(value, expiry);
                    encoder.push(None, Mutation { key, value: operands.as_value() });
                    continue;
                }
                (Value::Merge(operands), Some(current)) => {
                    let base = current
                        .take()
                        .map_or_else(|| read_latest_value(super_version, key, now), Ok)?;
                    let merged = current
                        .insert(self.apply_operands(key, base.as_value(), operands, now)?)
                        .as_value();
                    let compressed =
                        compress_value(self.settings.get_settings_for_key(key), merged);
                    encoder.push(None, Mutation { key, value: merged }.with_value(&compressed));
                    continue;
                }
                (_, Some(current)) => *current = Some(OwnedValue::new(value)),
                (_, None) => {}
            }
            encoder.push(None, mutation);
        }
        Ok(Some(encoder))
    }

    /// Returns a batch that puts the current value of `key`, if its newest entry is an operand and the
    /// value has at most `max_bytes`. A failed read is left for the key's readers to report.
    pub fn encode_current_value(
        &self,
        super_version: &SuperVersion,
        key: &[u8],
        max_bytes: usize,
    ) -> Option<BatchEncoder> {
        let now = self.context.clock.read_time_if_needed();
        find_newest_entry(super_version, key, now)
            .ok()
            .filter(|newest| newest.found == Some(Found::Operand))?;
        let value = read_latest_value(super_version, key, now).ok()?;
        let mutation = Mutation { key, value: value.as_value() };
        (mutation.value.get_payload().len() <= max_bytes).then(|| {
            let mut encoder = BatchEncoder::default();
            let compressed =
                compress_value(self.settings.get_settings_for_key(key), mutation.value);
            encoder.push(None, mutation.with_value(&compressed));
            encoder
        })
    }

    fn apply_operands(
        &self,
        key: &[u8],
        base: Value,
        payload: &[u8],
        now: Timestamp,
    ) -> Result<OwnedValue> {
        let (id, mut operands) = (KeyspaceId::split(key).0, Operands::default());
        operands.push_older(payload);
        let (expiry, base) = match base.at_time(|| now) {
            Value::Tombstone => {
                let ttl = self.settings.get_settings(id.number).ttl;
                (ttl.map(|ttl| self.compute_expiry(id, Timestamp::from_duration(ttl))), None)
            }
            Value::Compressed(blob) => (
                base.split_expiry().0,
                Some(decompress_blob(blob).expect("this write compressed it").into()),
            ),
            content => (base.split_expiry().0, Some(Cow::from(content.get_payload()))),
        };
        let value = operands.apply_to(base.as_deref(), key, &self.context.merge_functions)?;
        Ok(OwnedValue::with_expiry(Value::Put(&value), expiry))
    }
}

/// Returns `value` as a compressed blob, if it will be a blob and compression saves enough.
#[inline]
pub fn compress_value(settings: &Settings, value: Value) -> Option<OwnedValue> {
    let bytes = value
        .get_inline_value()
        .filter(|bytes| bytes.len() as u64 >= settings.blob_threshold_bytes)?;
    Some(OwnedValue::with_expiry(
        Value::Compressed(&compress_blob(bytes, settings.compression)?),
        value.split_expiry().0,
    ))
}

/// The entry that ends a lookup.
#[derive(Default)]
struct LastEntry {
    found: Option<Found>,
    expiry: Option<Timestamp>,
}

impl Observer for LastEntry {
    fn on_entry(&mut self, entry: Option<(Entry, Found)>) {
        self.found = entry.map(|(_, found)| found);
        self.expiry = entry
            .filter(|&(_, found)| matches!(found, Found::Value | Found::Operand))
            .and_then(|(entry, _)| entry.value.split_expiry().0);
    }

    fn on_table_event(&mut self, _: &FilteredTable, _: TableEvent) {}
    fn on_finish(&mut self, _: bool, _: usize) {}
}

fn look_up_latest<T: LookupValue>(
    super_version: &SuperVersion,
    key: &[u8],
    now: Timestamp,
) -> Result<(Option<T>, LastEntry)> {
    let (point, mut entry) =
        (ReadPoint { sequence: Sequence::LATEST, time: Some(now) }, LastEntry::default());
    Ok((get(super_version, point, key, &mut entry)?, entry))
}

/// Reads no blob, and applies no operand.
fn find_newest_entry(
    super_version: &SuperVersion,
    key: &[u8],
    now: Timestamp,
) -> Result<LastEntry> {
    look_up_latest::<()>(super_version, key, now).map(|(_, entry)| entry)
}

fn read_latest_value(
    super_version: &SuperVersion,
    key: &[u8],
    now: Timestamp,
) -> Result<OwnedValue> {
    let (value, entry) = look_up_latest::<Bytes>(super_version, key, now)?;
    Ok(OwnedValue::with_expiry(Value::from_option(value.as_deref()), entry.expiry))
}
