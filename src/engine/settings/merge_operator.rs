//! The choice of merge operator. `engine::merge` applies it.

use std::fmt;
use std::sync::Arc;

use crate::coding::Decoder;
use crate::engine::format::{DecodeError, DecodeResult, Field, OperatorId};
use crate::error::{Result, check_range};

/// What [`Db::merge`](crate::Db::merge) does with an operand.
///
/// ```
/// use skipstone::{MergeOperator, Options};
///
/// let db = Options::new().merge_operator(MergeOperator::AddI64).open_in_memory()?;
/// db.merge("visits", 2_i64.to_le_bytes())?;
/// db.merge("visits", 3_i64.to_le_bytes())?;
/// assert_eq!(db.get("visits")?.as_deref(), Some(&5_i64.to_le_bytes()[..]));
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MergeOperator {
    /// Adds the operand to the value, which starts at zero. Both are `i64`s of eight bytes,
    /// little-endian, and the sum wraps.
    AddI64,
    /// Appends the operand to the value, which starts empty.
    Append,
    /// Your own function. [`MergeOperator::custom`] makes one.
    Custom(CustomMergeOperator),
}

pub type MergeFunction = Arc<
    dyn Fn(&[u8], Option<&[u8]>, &[&[u8]]) -> Result<Vec<u8>, Box<dyn std::error::Error>>
        + Send
        + Sync,
>;

/// The name and the function in [`MergeOperator::Custom`].
#[derive(Clone)]
pub struct CustomMergeOperator {
    pub(crate) name: Arc<str>,
    /// `None` in settings that were read from the store.
    pub(crate) function: Option<MergeFunction>,
}

impl MergeOperator {
    /// `merge` is given the key, its value if it has one, and one operand or more, oldest first. It
    /// returns the new value. It must give the same result however the operands are split among calls,
    /// and must not call the store. An error or a panic makes reads of that key fail.
    ///
    /// The store keeps only `name`, of 1 to 255 bytes. Set the operator again at each open, or reads
    /// that need it return [`Error::Merge`](crate::Error::Merge).
    ///
    /// ```
    /// use skipstone::{MergeOperator, Options};
    ///
    /// let keep_greatest = MergeOperator::custom("greatest", |_key, value, operands| {
    ///     Ok(operands.iter().copied().chain(value).max().unwrap_or_default().to_vec())
    /// });
    /// let db = Options::new().merge_operator(keep_greatest).open_in_memory()?;
    /// db.merge("latest", "2026-10-04")?;
    /// db.merge("latest", "2026-03-01")?;
    /// assert_eq!(db.get("latest")?, Some("2026-10-04".into()));
    /// # Ok::<(), skipstone::Error>(())
    /// ```
    pub fn custom(
        name: &str,
        merge: impl Fn(&[u8], Option<&[u8]>, &[&[u8]]) -> Result<Vec<u8>, Box<dyn std::error::Error>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::Custom(CustomMergeOperator { name: name.into(), function: Some(Arc::new(merge)) })
    }

    pub(crate) fn get_id(&self) -> OperatorId<'_> {
        match self {
            Self::AddI64 => OperatorId::AddI64,
            Self::Append => OperatorId::Append,
            Self::Custom(custom) => OperatorId::Custom(&custom.name),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self::Custom(custom) = self else { return Ok(()) };
        check_range("the length of a merge operator's name", custom.name.len(), 1..=255)
    }
}

/// The command-line spelling, `add-i64` or `append`, or a custom operator's name.
impl fmt::Display for MergeOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::AddI64 => "add-i64",
            Self::Append => "append",
            Self::Custom(custom) => &custom.name,
        })
    }
}

impl Field for MergeOperator {
    fn encode(&self, out: &mut Vec<u8>) {
        self.get_id().encode(out);
    }

    fn decode(input: &mut Decoder) -> DecodeResult<Self> {
        Ok(match OperatorId::decode(input).ok_or(DecodeError::Unsupported)? {
            OperatorId::AddI64 => Self::AddI64,
            OperatorId::Append => Self::Append,
            OperatorId::Custom(name) => {
                Self::Custom(CustomMergeOperator { name: name.into(), function: None })
            }
        })
    }
}

impl fmt::Debug for CustomMergeOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl PartialEq for CustomMergeOperator {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
