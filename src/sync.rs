//! The primitives of the code that is model-checked. `tests/model_checking.rs` replaces this module
//! with loom's.
//!
//! Threads that idle block on these and not on `parking_lot`'s, whose process-wide wait queues
//! would keep their entries in a forked child.

pub use std::sync::{Condvar, Mutex, MutexGuard, atomic};
