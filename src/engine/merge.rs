//! Applies merge operands to a value. Reads do so for the caller, and flushes and compactions for good.

use std::collections::HashMap;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::engine::format::{
    ADDITION_BYTES, OperatorId, check_limits, decode_addition, encode_addition, encode_operand,
    extract_user_key, iter_operands,
};
use crate::engine::settings::{CustomMergeOperator, MergeFunction, MergeOperator};
use crate::error::{Error, Result};

/// The functions of the custom operators that have been set since the store was opened, by name.
#[derive(Default)]
pub struct MergeFunctions(RwLock<HashMap<Arc<str>, MergeFunction>>);

impl MergeFunctions {
    pub fn register(&self, operator: Option<&MergeOperator>) {
        if let Some(MergeOperator::Custom(CustomMergeOperator { name, function: Some(function) })) =
            operator
        {
            self.0.write().insert(name.clone(), function.clone());
        }
    }

    /// The error is the reason for [`Error::Merge`].
    fn apply_operator(
        &self,
        operator: OperatorId,
        key: &[u8],
        value: Option<&[u8]>,
        operands: &[&[u8]],
    ) -> Result<Vec<u8>, String> {
        let mut inputs = value.iter().chain(operands).copied();
        let check_length = |len: usize| check_limits(0, len, 0).map_err(|error| error.to_string());
        match operator {
            OperatorId::AddI64 => {
                let sum = inputs.try_fold(0_i64, |sum, bytes| {
                    parse_i64(bytes).map(|addend| sum.wrapping_add(addend))
                })?;
                Ok(sum.to_le_bytes().to_vec())
            }
            OperatorId::Append => {
                check_length(inputs.clone().map(<[u8]>::len).sum())?;
                Ok(Vec::from_iter(inputs).concat())
            }
            OperatorId::Custom(name) => {
                let function = self.0.read().get(name).cloned();
                let function = function.ok_or_else(|| {
                    format!(
                        "the custom operator {name:?} has not been set since the store was opened"
                    )
                })?;
                match panic::catch_unwind(AssertUnwindSafe(|| function(key, value, operands))) {
                    Ok(Ok(value)) => check_length(value.len()).map(|()| value),
                    Ok(Err(error)) => Err(format!("the operator {name:?} failed: {error}")),
                    Err(_) => Err(format!("the operator {name:?} panicked")),
                }
            }
        }
    }
}

pub fn parse_i64(bytes: &[u8]) -> Result<i64, String> {
    let describe = |_| format!("`AddI64` needs 8 bytes, but found {}", bytes.len());
    bytes.try_into().map(i64::from_le_bytes).map_err(describe)
}

/// The operands of one key that a read has met, on its way from the newest entry to the oldest.
#[derive(Default)]
pub struct Operands {
    /// The payload of each entry, newest first.
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Operands {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }

    /// Adds the payload of a [`Value::Merge`](crate::engine::format::Value::Merge) that is older than the others.
    pub fn push_older(&mut self, operands: &[u8]) {
        // Additions are summed at once, so that a long chain takes no memory.
        if let Some((newer, older)) = decode_addition(&self.bytes).zip(decode_addition(operands)) {
            return self.bytes.copy_from_slice(&encode_addition(newer.wrapping_add(older)));
        }
        self.starts.push(self.bytes.len());
        self.bytes.extend_from_slice(operands);
    }

    /// Groups consecutive operands of one operator, oldest first.
    fn group_by_operator(&self) -> Vec<(OperatorId<'_>, Vec<&[u8]>)> {
        let (mut groups, mut end) = (Vec::<(OperatorId, Vec<&[u8]>)>::new(), self.bytes.len());
        for &start in self.starts.iter().rev() {
            for (operator, operand) in
                iter_operands(&self.bytes[start..mem::replace(&mut end, start)])
            {
                match groups.last_mut() {
                    Some((last, operands)) if *last == operator => operands.push(operand),
                    _ => groups.push((operator, vec![operand])),
                }
            }
        }
        groups
    }

    /// Returns the value that the operands make of `base`.
    pub fn apply_to(
        &self,
        base: Option<&[u8]>,
        internal_key: &[u8],
        functions: &MergeFunctions,
    ) -> Result<Vec<u8>> {
        let (key, mut value) = (extract_user_key(internal_key), None::<Vec<u8>>);
        let describe = |reason| Error::Merge { key: Bytes::copy_from_slice(key), reason };
        if let Some(addend) = decode_addition(&self.bytes) {
            return functions
                .apply_operator(OperatorId::AddI64, key, base, &[&addend.to_le_bytes()])
                .map_err(describe);
        }
        for (operator, operands) in self.group_by_operator() {
            value = Some(
                functions
                    .apply_operator(operator, key, value.as_deref().or(base), &operands)
                    .map_err(describe)?,
            );
        }
        Ok(value.unwrap_or_default())
    }

    /// Encodes the operands as one payload. Those of a built-in operator are associative, so they are combined.
    pub fn combine(&self, functions: &MergeFunctions) -> Vec<u8> {
        if self.starts.len() == 1 && self.bytes.len() <= ADDITION_BYTES {
            return self.bytes.clone();
        }
        let mut payload = Vec::new();
        for (operator, operands) in self.group_by_operator() {
            let is_built_in = !matches!(operator, OperatorId::Custom(_));
            match is_built_in.then(|| functions.apply_operator(operator, &[], None, &operands)) {
                Some(Ok(combined)) => encode_operand(operator, &combined, &mut payload),
                _ => operands
                    .iter()
                    .for_each(|operand| encode_operand(operator, operand, &mut payload)),
            }
        }
        payload
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::format::{BatchEncoder, Mutation, Sequence, Value};
    use crate::engine::memtable::{MemtableWriter, Separation};
    use crate::filter::KeyHasher;

    #[test]
    fn memtable_lookup_of_a_counter_reads_one_entry_at_any_sequence() {
        let (hasher, mut batch) = (KeyHasher::new(0), BatchEncoder::default());
        let addition = Mutation { key: b"counter", value: Value::Merge(&encode_addition(2)) };
        (0..1000).for_each(|_| batch.push(None, addition));
        let batches = [(batch.as_batch(), Separation::NONE)];
        let memtable = MemtableWriter::build_memtable(&batches, Sequence::ZERO, &hasher).unwrap();
        for sequence in [1, 500, 1000] {
            let entries = memtable.get(b"counter", hasher.hash_key(b"counter"), Sequence(sequence));
            let sums = entries.map(|entry| decode_addition(entry.value.get_payload()));
            assert_eq!(Vec::from_iter(sums), [Some(2 * sequence as i64)]);
        }
    }
}
