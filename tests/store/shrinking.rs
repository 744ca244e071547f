//! The shrinker reduces a failing list of operations to the few that cause the failure.

use std::panic;

use skipstone::fs::MemoryFs;

use crate::fixtures::create_small_options;
use crate::operations::{
    Executor, Generator, Model, Operation, Output, Weights, Workload, Write, check_against_model,
    check_or_shrink,
};

const WEIGHTS: Weights<Operation> =
    &[(20, |g| g.generate_write(100)), (10, |g| g.generate_read(100)), (1, |_| Operation::Flush)];

/// Returns the lines of the report of a `test` that fails on 500 random operations.
fn get_report_lines(test: fn(&[Operation])) -> Vec<String> {
    let operations = Generator::new(7, Workload::DEFAULT).generate_list(WEIGHTS, 500);
    let payload = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        check_or_shrink(7, &operations, test);
    }));
    payload.unwrap_err().downcast::<String>().unwrap().lines().map(str::to_owned).collect()
}

/// Simulates a store that ignores `remove` after its first explicit flush.
fn check_faulty_store(operations: &[Operation]) {
    let disk = MemoryFs::new();
    let mut executor = Executor::new(&disk, &create_small_options().file_system(disk.clone()));
    let (mut model, mut has_flushed) = (Model::default(), false);
    for operation in operations {
        has_flushed |= matches!(operation, Operation::Flush);
        let output = match operation {
            Operation::Write(_, Write::Remove(_)) if has_flushed => Output::None,
            _ => executor.execute(operation).unwrap(),
        };
        output.assert_matches(&model.apply(operation));
    }
}

#[test]
fn planted_fault_shrinks_to_four_short_operations() {
    let lines = get_report_lines(check_faulty_store);
    assert_eq!(lines[0], "SKIPSTONE_SEED=7 fails; shrunk from 500 operations to 4:", "{lines:#?}");
    assert!(lines[1..5].iter().all(|line| line.len() < 60), "{lines:#?}");
    for name in ["Insert(", "Flush", "Remove("] {
        assert!(lines[1..4].iter().any(|line| line.contains(name)), "{lines:#?}");
    }
}

#[test]
fn shrinker_rejects_candidates_that_fail_a_different_assertion() {
    let lines = get_report_lines(|operations| {
        assert!(operations.len() >= 3, "different failure");
        panic!("original failure");
    });
    assert!(lines.len() == 5 && lines[4].ends_with("original failure"), "{lines:#?}");
}

#[test]
fn random_subsequences_of_a_workload_are_executable() {
    let mut operations = crate::model::generate_operations(1, None);
    let mut random = fastrand::Rng::with_seed(1);
    while !operations.is_empty() {
        operations.retain(|_| random.u8(..3) == 0);
        check_against_model(&operations);
    }
}
