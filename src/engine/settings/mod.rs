//! The engine's configuration.
//!
//! | file | holds |
//! | --- | --- |
//! | `stored` | the settings that the manifest stores |
//! | `by_keyspace` | the settings in which keyspaces differ from the store |
//! | `shared` | those of an open store, which writers read without a lock |
//! | `open_options` | the options that last until the store is closed |
//! | `allocation`, `choices`, `merge_operator` | the enums that both use |

mod allocation;
mod by_keyspace;
mod choices;
mod merge_operator;
mod open_options;
mod shared;
mod stored;

pub use allocation::{Allocation, CustomAllocation, TableSummary};
pub use by_keyspace::SettingsMap;
#[cfg(feature = "lab")]
pub(crate) use choices::named;
pub use choices::{Background, Compaction, CompactionPicker, Durability};
pub use merge_operator::{CustomMergeOperator, MergeFunction, MergeOperator};
pub use open_options::OpenOptions;
pub use shared::SharedSettings;
pub use stored::{Settings, SettingsOverrides};
