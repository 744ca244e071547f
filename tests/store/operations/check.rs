//! Runs a test on a list of operations, and reports a failure with its seed and a shrunk list.

use skipstone::fs::MemoryFs;

use super::executor::Executor;
use super::failure::{Failure, catch_failure};
use super::model::Model;
use super::operation::Operation;
use super::secondary::SecondaryChecker;
use super::shrink::shrink_operations;
use crate::fixtures::create_small_options;

/// Executes `operations` on a new store, and panics if an output differs from the model's. A
/// secondary follows the store, and must equal the model whenever it catches up.
pub fn check_against_model(operations: &[Operation]) {
    let disk = MemoryFs::new();
    let mut executor = Executor::new(&disk, &create_small_options().file_system(disk.clone()));
    let mut model = Model::default();
    let mut secondary = SecondaryChecker::new(&disk, operations.len());
    for (index, operation) in operations.iter().enumerate() {
        executor.execute(operation).unwrap().assert_matches(&model.apply(operation));
        if executor.get_db().is_some() {
            secondary.follow_operation(index, &model);
        }
    }
}

/// Runs `test` on `operations`. If it panics, panics with `seed` and a shrunk list that fails too.
#[track_caller]
pub fn check_or_shrink(seed: u64, operations: &[Operation], test: impl Fn(&[Operation])) {
    let Some(failure) = catch_failure(|| test(operations)) else { return };
    println!("original failure at {}: {}", failure.location, failure.message);
    let (shrunk, Failure { location, message }) = shrink_operations(operations, failure, &test);
    let lines: String = shrunk.iter().map(|operation| format!("    {operation:?}\n")).collect();
    panic!(
        "SKIPSTONE_SEED={seed} fails; shrunk from {} operations to {}:\n{lines}{location}: {message}",
        operations.len(),
        shrunk.len(),
    );
}
