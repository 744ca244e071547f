//! The merge operator of each keyspace. It follows from the keyspace's name, so that a merge is
//! valid whichever operations precede it.

use skipstone::{Db, Keyspace, KeyspaceOptions, MergeOperator, Options, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::data::Data;
use crate::fixtures::TestClock;

/// Has `AddI64`, so each of its values must have eight bytes.
pub const COUNTER_KEYSPACE: &str = "counters";
/// Has `Append`. All other keyspaces have the store's custom operator.
const APPEND_KEYSPACE: &str = "a";

/// Returns `options` with `clock` and the custom operator, neither of which the store persists.
pub fn add_callbacks(options: Options, clock: &TestClock) -> Options {
    let operator = MergeOperator::custom("hash chain", |key, value, operands| {
        let chain = |value: Option<Vec<u8>>, operand: &&[u8]| {
            Some(chain_hash(key, value.as_deref(), operand))
        };
        Ok(operands.iter().fold(value.map(<[u8]>::to_vec), chain).unwrap())
    });
    clock.attach_to(options).merge_operator(operator)
}

/// Opens the keyspace `name` with its operator.
pub fn open_keyspace(db: &Db, name: &str) -> Result<Keyspace> {
    let operator = match name {
        COUNTER_KEYSPACE => MergeOperator::AddI64,
        APPEND_KEYSPACE => MergeOperator::Append,
        _ => return db.keyspace(name),
    };
    db.open_keyspace(name, KeyspaceOptions::new().merge_operator(operator))
}

/// The specification of a merge in the keyspace `name`.
pub fn apply_operand(name: &str, key: &[u8], value: Option<&[u8]>, operand: &[u8]) -> Data {
    let parse_i64 = |bytes: &[u8]| i64::from_le_bytes(bytes.try_into().unwrap());
    match name {
        COUNTER_KEYSPACE => {
            Data::new(value.map_or(0, parse_i64).wrapping_add(parse_i64(operand)).to_le_bytes())
        }
        APPEND_KEYSPACE => Data::new([value.unwrap_or_default(), operand].concat()),
        _ => Data::new(chain_hash(key, value, operand)),
    }
}

/// Neither idempotent nor commutative: a lost, repeated or reordered operand changes the result.
fn chain_hash(key: &[u8], value: Option<&[u8]>, operand: &[u8]) -> Vec<u8> {
    let hash = xxh3_64(&[key, value.unwrap_or(b"absent")].concat());
    [&hash.to_le_bytes(), operand].concat()
}
