//! An input's first byte selects a file of the store with blobs, and the rest replaces that file.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use skipstone::fs::FileSystem;
use skipstone_fuzz::{BLOB_STORE, exercise_store, plant_seed, read_file};

/// The files that hold blobs or pointers.
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut names = BLOB_STORE.list(Path::new("db")).unwrap();
    names.retain(|name| [".blob", ".wal", ".sst"].iter().any(|suffix| name.ends_with(suffix)));
    names.sort();
    assert!(names.iter().any(|name| name.ends_with(".blob")), "no blob file in {names:?}");
    names.iter().map(|name| format!("db/{name}")).collect()
});

fn plant_seeds() {
    for (path, index) in PATHS.iter().zip(0..) {
        plant_seed("blob", &[vec![index], read_file(&BLOB_STORE, path)].concat());
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    let Some((&index, bytes)) = input.split_first() else { return };
    exercise_store(&BLOB_STORE, &[(&PATHS[usize::from(index) % PATHS.len()], bytes)]);
});
