#![no_main]

use skipstone::filter::{Filter, FilterKind, KeyHash};
use skipstone_fuzz::plant_seed;

fn plant_seeds() {
    let hashes = Vec::from_iter((0..500_u32).map(|number| KeyHash::of(&number.to_le_bytes())));
    for &kind in FilterKind::ALL {
        plant_seed("filter", Filter::build(kind, 3.0, &hashes).unwrap().as_bytes());
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |bytes: &[u8]| {
    let Some(filter) = Filter::from_bytes(bytes) else { return };
    for hash in [0, 1 << 63, u64::MAX] {
        filter.check(KeyHash(hash));
    }
    assert!((0.0..=1.0).contains(&filter.predicted_rate()), "{}", filter.predicted_rate());
    assert_eq!(filter.as_bytes(), bytes);
});
