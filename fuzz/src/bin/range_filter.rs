#![no_main]

use skipstone::filter::RangeFilter;
use skipstone_fuzz::plant_seed;

fn plant_seeds() {
    let uniform = Vec::from_iter((0..700).map(|number| format!("user{}", number * 7919)));
    let clustered = Vec::from_iter(
        (0..300).map(|number| format!("{}/a long directory/{number}.rs", number % 9)),
    );
    for keys in [uniform, clustered] {
        plant_seed("range_filter", &RangeFilter::from_keys(12.0, &keys).unwrap().to_bytes());
        plant_seed("range_filter", keys.join("\n").as_bytes());
    }
}

// The input is both a serialized filter, which must cause no panic, and a list of keys, none of
// which their filter may rule out.
libfuzzer_sys::fuzz_target!(init: plant_seeds(), |bytes: &[u8]| {
    let keys = Vec::from_iter(bytes.split(|&byte| byte == b'\n'));
    if let Some(filter) = RangeFilter::from_bytes(bytes) {
        for key in keys.iter().copied().chain([&b""[..], b"user5", b"3/a long directory/3.rs", b"\xFF"]) {
            let _ = (filter.may_contain_prefix(key), filter.may_contain_range(key..), filter.may_contain_range(..key));
        }
    }
    let built = RangeFilter::from_keys((bytes.len() % 65) as f64, &keys).unwrap();
    let filter = RangeFilter::from_bytes(&built.to_bytes()).unwrap();
    for (&key, &other) in keys.iter().zip(keys.iter().rev()) {
        let bound = &other[..other.len() / 2];
        assert!(filter.may_contain_range(key.min(bound)..=key.max(bound)));
        assert!(filter.may_contain_range(key..=key));
        assert!((key.len().saturating_sub(8)..=key.len()).all(|len| filter.may_contain_prefix(&key[..len])));
    }
});
