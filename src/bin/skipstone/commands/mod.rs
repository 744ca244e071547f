//! The subcommands. `args` lists them with their help, and each defines its arguments beside its code.
//!
//! | modules | subcommands |
//! | --- | --- |
//! | `keys`, `scan`, `bulk`, `maintenance`, `refilter`, `repair`, `publish` | those that read, write or copy a store |
//! | `inspect`, `inspect_file`, `explain`, `range_filters` | those that show a store's internals. `view` is in `web` |
//! | `demo`, `sweep`, `sweep_axes`, `advise`, `calc`, `filters`, `script` | those that run experiments |

pub mod advise;
pub mod args;
pub mod bulk;
pub mod calc;
pub mod demo;
pub mod explain;
pub mod filters;
pub mod inspect;
mod inspect_file;
pub mod keys;
pub mod maintenance;
pub mod publish;
pub mod range_filters;
pub mod refilter;
pub mod repair;
pub mod scan;
pub mod script;
pub mod sweep;
mod sweep_axes;
