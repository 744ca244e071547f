#![no_main]

use std::ops::ControlFlow;
use std::path::Path;

use skipstone::Options;
use skipstone::fs::{FileSystem, MemoryFs};
use skipstone_fuzz::{MANIFEST, TABLE, exercise, original, plant_seed};

/// The record that starts the properties block, which the manifest repeats.
fn find_properties(table: &[u8]) -> Option<&[u8]> {
    let (fs, path) = (MemoryFs::new(), Path::new(TABLE));
    fs.create_folder(path.parent()?).and_then(|()| fs.create(path)?.write_at(table, 0)).unwrap();
    let mut start = None;
    let _ = Options::new().file_system(fs).inspect(path, false, |part| {
        start = start.or((part.name == "properties").then_some(part.span.start as usize));
        ControlFlow::Continue(())
    });
    let record = table.get(start?..)?;
    let record_bytes = match *record {
        [length @ ..0x80, ..] => 1 + usize::from(length),
        [low, high, ..] => 2 + usize::from(low & 0x7F) + (usize::from(high) << 7),
        _ => return None,
    };
    record.get(..record_bytes)
}

/// The manifest, with the properties of `table` in place of the original's if they are as long.
fn create_manifest(table: &[u8]) -> Vec<u8> {
    let (mut manifest, original_table) = (original(MANIFEST), original(TABLE));
    let old = find_properties(&original_table).unwrap();
    let offset = manifest.windows(old.len()).position(|window| window == old).unwrap();
    if let Some(new) = find_properties(table).filter(|new| new.len() == old.len()) {
        manifest[offset..][..new.len()].copy_from_slice(new);
    }
    manifest
}

libfuzzer_sys::fuzz_target!(init: plant_seed("table", &original(TABLE)), |bytes: &[u8]| {
    exercise(&[(TABLE, bytes), (MANIFEST, &create_manifest(bytes))]);
});
