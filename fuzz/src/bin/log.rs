#![no_main]

use skipstone_fuzz::{LOG, exercise, original, plant_seed};

libfuzzer_sys::fuzz_target!(init: plant_seed("log", &original(LOG)), |bytes: &[u8]| {
    exercise(&[(LOG, bytes)]);
});
