//! The flags that select a range of keys.

use std::ffi::OsString;
use std::ops::Bound;

use anyhow::{Result, ensure};
use clap::Args;

use crate::output::text::ByteFormat;

#[derive(Args)]
#[group(id = "key_range")]
pub struct KeyRangeFlags {
    /// The inclusive lower bound of the key range
    #[arg(long, value_name = "KEY")]
    from: Option<OsString>,
    /// The exclusive upper bound of the key range
    #[arg(long, value_name = "KEY")]
    to: Option<OsString>,
    /// Only keys with this prefix
    #[arg(long)]
    prefix: Option<OsString>,
}

/// The keys that satisfy all of the flags.
pub struct KeyRange {
    /// The empty key precedes all others.
    start: Vec<u8>,
    end: Option<Vec<u8>>,
    pub prefix: Option<Vec<u8>>,
}

impl KeyRangeFlags {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.prefix.is_some()
    }

    pub fn parse(&self, byte_format: ByteFormat) -> Result<KeyRange> {
        let parse = |field_name, text: &Option<OsString>| {
            text.as_ref().map(|text| byte_format.parse_argument(field_name, text)).transpose()
        };
        let (from, to) = (parse("--from key", &self.from)?, parse("--to key", &self.to)?);
        let prefix = parse("prefix", &self.prefix)?;
        Ok(KeyRange {
            start: from.max(prefix.clone()).unwrap_or_default(),
            end: to.into_iter().chain(prefix.as_deref().and_then(compute_prefix_end)).min(),
            prefix,
        })
    }
}

impl KeyRange {
    pub fn get_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (
            Bound::Included(&self.start),
            self.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded),
        )
    }

    pub fn contains_key(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn is_unbounded(&self) -> bool {
        self.start.is_empty() && self.end.is_none()
    }

    pub fn check_nonempty(&self) -> Result<()> {
        ensure!(
            self.contains_key(&self.start),
            "the key range is empty: --from must be less than --to, and must not exclude --prefix"
        );
        Ok(())
    }
}

/// The least key above all that have `prefix`, if there is one.
fn compute_prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let index = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..index], &[prefix[index] + 1]].concat())
}
