#![no_main]

use skipstone_fuzz::{EDIT_LOG, exercise, original, plant_seed};

libfuzzer_sys::fuzz_target!(init: plant_seed("edit_log", &original(EDIT_LOG)), |bytes: &[u8]| {
    exercise(&[(EDIT_LOG, bytes)]);
});
