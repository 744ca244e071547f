//! Divides the filter memory among the tables.
//!
//! | file | job |
//! | --- | --- |
//! | `manager` | the `FilterManager`, through which the engine uses the rest |
//! | `allocate`, `monkey` | the bits per key of each table; the optimum behind `Monkey` and `Adaptive` |
//! | `planner` | applies that to the tables that a flush or a compaction is writing |
//! | `rebalance` | finds the filters whose size no longer fits, and those that don't fit in memory |
//! | `adaptation` | finds the filters that should follow a change of the lookups |
//! | `collect_keys` | reads a table's keys for a new filter |

mod adaptation;
mod allocate;
mod collect_keys;
mod manager;
mod monkey;
mod planner;
mod rebalance;

#[cfg(feature = "lab")]
pub use collect_keys::collect_filter_keys;
pub use collect_keys::visit_filter_keys;
pub use manager::FilterManager;
pub use monkey::BudgetMode;
pub use planner::{BudgetPlanner, FilterPlanner, PlannedOutput};
