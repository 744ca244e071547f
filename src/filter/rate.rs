//! The false-positive rates of the Bloom kinds, by formula.

/// With this many keys per block on average, every bit is set, whatever the distribution.
const SATURATED_KEYS: f64 = 10_000.0;

/// The chance that all probes hit set bits, in an array of `bits` that holds `keys` keys.
///
/// The textbook's `set_fraction ^ probes` is a few percent low for a small array, because the
/// fraction itself varies. The second factor corrects for that.
pub fn compute_array_rate(bits: f64, keys: f64, probes: f64) -> f64 {
    if keys == 0.0 {
        return 0.0;
    }
    let one_bit = 1.0 / bits;
    let compute_clear_probability = |fraction: f64| ((-fraction).ln_1p() * keys * probes).exp();
    let (clear_fraction, pairs_clear) =
        (compute_clear_probability(one_bit), compute_clear_probability(2.0 * one_bit));
    let variance =
        one_bit * clear_fraction + (1.0 - one_bit) * pairs_clear - clear_fraction.powi(2);
    let set_fraction = 1.0 - clear_fraction;
    let correction = probes * (probes - 1.0) / 2.0 * variance.max(0.0) / set_fraction.powi(2);
    (set_fraction.powf(probes) * (1.0 + correction)).min(1.0)
}

/// The rate of one block, averaged over the binomial distribution of keys per block.
pub fn average_over_blocks(keys: f64, blocks: f64, compute_block_rate: impl Fn(f64) -> f64) -> f64 {
    let mean = keys / blocks;
    if blocks == 1.0 || mean > SATURATED_KEYS {
        return compute_block_rate(mean);
    }
    let spread = 8.0 * mean.sqrt() + 8.0;
    let (mut weight, mut weights, mut sum) = (1.0, 0.0, 0.0);
    for in_block in (mean - spread).max(0.0) as u32..=(mean + spread).min(keys) as u32 {
        let in_block = f64::from(in_block);
        weights += weight;
        sum += weight * compute_block_rate(in_block);
        weight *= (keys - in_block) / ((in_block + 1.0) * (blocks - 1.0));
    }
    sum / weights
}
