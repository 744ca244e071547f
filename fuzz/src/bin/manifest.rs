#![no_main]

use skipstone_fuzz::{MANIFEST, exercise, original, plant_seed};

libfuzzer_sys::fuzz_target!(init: plant_seed("manifest", &original(MANIFEST)), |bytes: &[u8]| {
    exercise(&[(MANIFEST, bytes)]);
});
